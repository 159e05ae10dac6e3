"""Functions that only compute. They change nothing, wait for nothing, and read no file, setting or other table."""

_NAMES = """
any_value approx_count_distinct arg_max arg_min array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count
count_if countif covar_pop covar_samp every group_concat grouping listagg max max_by median min min_by mode
percentile_cont percentile_disc quantile regr_intercept regr_slope stddev stddev_pop stddev_samp string_agg sum total
var_pop var_samp variance cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
row_number

cast coalesce convert decode greatest if iff ifnull iif isnull least nullif nvl nvl2 safe_cast try_cast typeof pg_typeof

abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor ln log log10 log2 mod pi pow power radians rand
random round safe_divide sign sin sqrt tan trunc truncate width_bucket

ascii bit_length btrim char char_length character_length charindex chr concat concat_ws contains encode ends_with field
find_in_set format glob hex initcap instr lcase left len length like locate lower lpad ltrim md5 mid octet_length
overlay position printf quote quote_ident quote_literal regexp_count regexp_extract regexp_instr regexp_like
regexp_match regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr repeat replace
reverse right rpad rtrim sha1 sha2 sha256 similarity split split_part starts_with string_to_array strpos substr
substring substring_index to_char to_hex to_number translate trim ucase unaccent unhex unicode upper gen_random_uuid
uuid plainto_tsquery to_tsquery to_tsvector ts_headline ts_rank websearch_to_tsquery

add_months age clock_timestamp convert_tz curdate current_date current_time current_timestamp curtime date date_add
date_bin date_diff date_format date_part date_sub date_trunc dateadd datediff datename datepart datetime day dayname
dayofmonth dayofweek dayofyear extract from_unixtime getdate getutcdate hour julianday last_day make_date make_interval
make_timestamp minute month monthname now quarter second str_to_date strftime sysdate time timediff timestamp
timestamp_diff timestamp_trunc timestampadd timestampdiff timezone to_date to_timestamp unix_timestamp unixepoch
utc_timestamp week weekday year yearweek

array_append array_cat array_contains array_length array_position array_remove array_to_json array_to_string cardinality
generate_series struct unnest json json_agg json_array json_array_elements json_array_elements_text json_array_length
json_arrayagg json_build_array json_build_object json_contains json_each json_each_text json_extract json_extract_path
json_extract_path_text json_group_array json_group_object json_insert json_keys json_length json_object json_object_agg
json_object_keys json_objectagg json_query json_remove json_replace json_set json_tree json_type json_typeof
json_unquote json_valid json_value jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length
jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text jsonb_extract_path jsonb_extract_path_text
jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_pretty jsonb_set jsonb_typeof row_to_json
to_json to_jsonb

changes col_description current_database current_schema current_user database format_type last_insert_rowid
obj_description pg_database_size pg_get_constraintdef pg_get_expr pg_get_indexdef pg_get_viewdef pg_indexes_size
pg_relation_size pg_size_pretty pg_table_size pg_total_relation_size pragma_foreign_key_list pragma_index_list
pragma_table_info schema sqlite_version user version
has_column_privilege has_schema_privilege has_table_privilege pg_blocking_pids pg_get_serial_sequence pg_is_in_recovery
pg_table_is_visible to_regclass

bin_to_uuid bm25 highlight inet_aton inet_ntoa json_table match snippet uuid_to_bin
"""
HARMLESS = frozenset(_NAMES.split())
