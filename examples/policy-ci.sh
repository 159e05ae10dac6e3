#!/bin/sh
# The steps of a policy repository's pipeline, which docs/policy/releases.md explains.
# Run it in a checkout that has foresign.toml, policies/ and catalogue.json.
set -eu

case "${1:-}" in
review) # on a pull request, with no secret: review TARGET_BRANCH
    foresign policy check --catalogue catalogue.json
    foresign policy test --catalogue catalogue.json
    before=$(mktemp -d)
    trap 'rm -r "$before"' EXIT
    git archive -o "$before/pack.tar" "$2" policies
    tar -xf "$before/pack.tar" -C "$before"
    foresign policy compare --candidate policies --policy "$before/policies" --catalogue catalogue.json
    ;;
release) # on a merge, with CI's one key
    foresign policy release -o policy.release --key "$KEY_FILE" --for "$ORIGIN" --catalogue catalogue.json
    ;;
sign) # by a reviewer, with their own key and their own checkout of that commit
    foresign policy sign policy.release --key "$KEY_FILE" --policy policies
    ;;
publish)
    foresign policy publish policy.release --url "$URL" --token-file "$TOKEN_FILE"
    ;;
*)
    echo "usage: $0 review TARGET_BRANCH | release | sign | publish" >&2
    exit 2
    ;;
esac
