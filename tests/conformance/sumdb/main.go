// Checks Foresign's evidence with Go's checksum database packages, which share no code with Foresign.
//
//	main KEY EXPORT [EARLIER_CHECKPOINT RECEIPT]...
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type line struct {
	Type, Body, Note string
	Index            int64
}

type receipt struct {
	Record                 line
	Inclusion, Consistency []tlog.Hash
	Note                   string
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func open(signed string, key note.Verifier) tlog.Tree {
	lines := strings.Split(must(note.Open([]byte(signed), note.VerifierList(key))).Text, "\n")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func checkExport(file string, key note.Verifier) {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	var size int64
	var last line
	for lines := json.NewDecoder(bytes.NewReader(must(os.ReadFile(file)))); lines.More(); {
		check(lines.Decode(&last))
		if last.Type == "record" {
			stored = append(stored, must(tlog.StoredHashes(size, []byte(last.Body), reader))...)
			size++
		}
	}
	if open(last.Note, key) != (tlog.Tree{N: size, Hash: must(tlog.TreeHash(size, reader))}) {
		check(fmt.Errorf("the records are not those of the checkpoint"))
	}
}

func main() {
	key := must(note.NewVerifier(os.Args[1]))
	checkExport(os.Args[2], key)
	for rest := os.Args[3:]; len(rest) > 0; rest = rest[2:] {
		var r receipt
		check(json.Unmarshal(must(os.ReadFile(rest[1])), &r))
		earlier, tree := open(string(must(os.ReadFile(rest[0]))), key), open(r.Note, key)
		check(tlog.CheckRecord(r.Inclusion, tree.N, tree.Hash, r.Record.Index, tlog.RecordHash([]byte(r.Record.Body))))
		check(tlog.CheckTree(r.Consistency, tree.N, tree.Hash, earlier.N, earlier.Hash))
	}
}
