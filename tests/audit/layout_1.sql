CREATE TABLE catalog ("format_version" BIGINT);
CREATE TABLE files ("model" BIGINT, "path" VARCHAR, "status" VARCHAR, "format" VARCHAR, "raw_path" BLOB, "sources" BLOB[], "stamp" VARCHAR, "neighbours" VARCHAR, "reader" VARCHAR, "extras" VARCHAR[], "checked" VARCHAR);
CREATE TABLE findings ("model" BIGINT, "check_id" VARCHAR, "severity" VARCHAR, "path" VARCHAR, "line" BIGINT, "message" VARCHAR, "help" VARCHAR, "op" BIGINT, "position" BIGINT, "op_type" VARCHAR, "blob_name" VARCHAR);
CREATE TABLE models ("model" BIGINT, "path" VARCHAR, "format" VARCHAR, "init_path" VARCHAR, "op_count" BIGINT, "parameters" BIGINT, "structure" VARCHAR, "ir_version" BIGINT, "producer_name" VARCHAR, "producer_version" VARCHAR, "domain" VARCHAR, "model_version" BIGINT, "doc_string" VARCHAR);
CREATE TABLE nets ("net" BIGINT, "model" BIGINT, "name" VARCHAR, "type" VARCHAR, "owner" BIGINT, "argument" VARCHAR, "device_type" BIGINT, "device_id" BIGINT, "node_name" VARCHAR);
CREATE TABLE ops ("op" BIGINT, "model" BIGINT, "net" BIGINT, "position" BIGINT, "nested" BOOLEAN, "type" VARCHAR, "kind" VARCHAR, "name" VARCHAR, "inputs" BIGINT[], "outputs" BIGINT[], "constant_inputs" BOOLEAN[], "settings" BIGINT, "engine" VARCHAR, "device_type" BIGINT, "device_id" BIGINT, "node_name" VARCHAR, "pure" BOOLEAN, "has_effect" BOOLEAN, "keeps_shape" BOOLEAN, "commutes" BOOLEAN, "is_gradient" BOOLEAN, "problem" VARCHAR, "rule" VARCHAR, "sources" BIGINT[], "domain" VARCHAR, "line" BIGINT);
CREATE TABLE blobs ("blob" BIGINT, "model" BIGINT, "net" BIGINT, "name" VARCHAR, "version" BIGINT, "role" VARCHAR, "evidence" VARCHAR, "producer" BIGINT, "written_at" BIGINT, "last_read_at" BIGINT, "read_count" BIGINT, "is_output" BOOLEAN, "is_constant" BOOLEAN, "is_pinned" BOOLEAN, "is_volatile" BOOLEAN, "overwrites" BIGINT, "chain" BIGINT, "dtype" VARCHAR, "rank" BIGINT, "shape" BIGINT[], "dims" VARCHAR[], "elements" BIGINT, "as_shape" BIGINT[], "as_dims" VARCHAR[], "omitted" BOOLEAN);
CREATE TABLE edges ("op" BIGINT, "blob" BIGINT, "slot" BIGINT, "direction" VARCHAR, "model" BIGINT);
CREATE TABLE ports ("port" BIGINT, "blob" BIGINT, "direction" VARCHAR, "form" VARCHAR, "net" BIGINT, "model" BIGINT);
CREATE TABLE args ("op" BIGINT, "name" VARCHAR, "i" BIGINT, "f" DOUBLE, "s" VARCHAR, "ints" BIGINT[], "floats" DOUBLE[], "strings" VARCHAR[], "model" BIGINT);
CREATE TABLE settings ("settings" BIGINT, "name" VARCHAR, "i" BIGINT, "f" DOUBLE, "s" VARCHAR, "ints" BIGINT[], "floats" DOUBLE[], "strings" VARCHAR[], "model" BIGINT);
CREATE TABLE tensors ("blob" BIGINT, "model" BIGINT, "name" VARCHAR, "dtype" VARCHAR, "shape" BIGINT[], "elements" BIGINT, "bytes" BIGINT, "fill" VARCHAR, "is_stored" BOOLEAN, "device_type" BIGINT, "device_id" BIGINT, "node_name" VARCHAR);
CREATE TABLE twins ("blob" BIGINT, "original" BIGINT, "model" BIGINT);
CREATE TABLE fixed_ops ("op" BIGINT, "model" BIGINT);
CREATE TABLE repeated_ops ("op" BIGINT, "original" BIGINT, "model" BIGINT);
CREATE TABLE in_place_pairs ("settings" BIGINT, "input" BIGINT, "output" BIGINT, "enforced" BOOLEAN, "model" BIGINT);
CREATE TABLE costs ("op" BIGINT, "model" BIGINT, "type" VARCHAR, "flops" BIGINT, "parameters" BIGINT, "bytes_read" BIGINT, "bytes_written" BIGINT);
CREATE TABLE opsets ("domain" VARCHAR, "version" BIGINT, "model" BIGINT);
CREATE TABLE functions ("function" BIGINT, "domain" VARCHAR, "name" VARCHAR, "overload" VARCHAR, "inputs" VARCHAR[], "outputs" VARCHAR[], "attributes" VARCHAR[], "doc_string" VARCHAR, "model" BIGINT);
CREATE TABLE function_ops ("function" BIGINT, "position" BIGINT, "type" VARCHAR, "domain" VARCHAR, "overload" VARCHAR, "name" VARCHAR, "inputs" VARCHAR[], "outputs" VARCHAR[], "model" BIGINT);
CREATE TABLE metadata ("owner" VARCHAR, "key" VARCHAR, "value" VARCHAR, "net" BIGINT, "op" BIGINT, "function" BIGINT, "model" BIGINT);
CREATE TABLE external_data ("name" VARCHAR, "location" VARCHAR, "byte_offset" BIGINT, "byte_length" BIGINT, "is_present" BOOLEAN, "model" BIGINT);
CREATE TABLE unreadable ("model" BIGINT, "path" VARCHAR, "line" BIGINT, "problem" VARCHAR, "message" VARCHAR, "help" VARCHAR);
CREATE TABLE misfits ("cause" VARCHAR, "detail" VARCHAR, "op" BIGINT, "blob" BIGINT, "model" BIGINT);
CREATE TABLE conflicts ("cause" VARCHAR, "detail" VARCHAR, "op" BIGINT, "blob" BIGINT, "model" BIGINT);
CREATE TABLE dead_ops ("op" BIGINT, "model" BIGINT);
CREATE TABLE constant_flags ("blob" BIGINT, "value" BOOLEAN, "model" BIGINT);
CREATE TABLE init_ops ("position" BIGINT, "type" VARCHAR, "model" BIGINT);
CREATE TABLE weight_values ("blob" BIGINT, "elements" BIGINT, "nans" BIGINT, "infinities" BIGINT, "smallest" DOUBLE, "largest" DOUBLE, "problem" VARCHAR, "model" BIGINT);
CREATE TABLE off_onednn ("op" BIGINT, "runs" BOOLEAN, "reason" VARCHAR, "model" BIGINT);
CREATE TABLE as_onnx ("op" BIGINT, "type" VARCHAR, "domain" VARCHAR, "first_opset" BIGINT, "last_opset" BIGINT, "obstacle" VARCHAR, "model" BIGINT);
CREATE OR REPLACE  VIEW captures ("net", "blob", "name", "op", "source", "model") AS SELECT seen.net, seen.blob, seen.name, nets.owner AS op, origin.blob AS source, seen.model
FROM blobs seen JOIN nets USING (net)
JOIN edges ON edges.op = nets.owner AND edges.slot IS NULL AND edges.direction = 'read'
JOIN blobs origin ON origin.blob = edges.blob AND origin.name = seen.name
WHERE seen.role = 'capture'
;
CREATE OR REPLACE  VIEW reads ("op", "blob", "slot", "position", "model") AS SELECT op, blob, slot, position, ops.model FROM edges JOIN ops USING (op) WHERE direction = 'read';
CREATE OR REPLACE  VIEW writes ("op", "blob", "slot", "position", "model") AS SELECT op, blob, slot, position, ops.model FROM edges JOIN ops USING (op) WHERE direction = 'write';
CREATE OR REPLACE  VIEW flow ("producer", "consumer", "blob", "slot", "model") AS SELECT w.op AS producer, r.op AS consumer, blob, r.slot, r.model
FROM edges w JOIN edges r USING (blob)
WHERE w.direction = 'write' AND r.direction = 'read'
;
CREATE OR REPLACE  VIEW windows ("op", "model", "kernel", "strides", "pads", "dilations", "groups", "layout") AS SELECT op, ops.model,
  any_value(ints) FILTER (s.name = 'kernel') AS kernel,
  any_value(ints) FILTER (s.name = 'strides') AS strides,
  any_value(ints) FILTER (s.name = 'pads') AS pads,
  any_value(ints) FILTER (s.name = 'dilations') AS dilations,
  any_value(i) FILTER (s.name = 'group') AS groups,
  any_value(s.s) FILTER (s.name = 'layout') AS layout
FROM ops JOIN settings s USING (settings)
GROUP BY op, ops.model
HAVING kernel IS NOT NULL
;
INSERT INTO catalog VALUES (1)
