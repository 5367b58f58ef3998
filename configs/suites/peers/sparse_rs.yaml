# What `bench attack` compares with under a patch.
format: 1
name: sparse-rs
version: 1
attacks:
  - {name: Sparse-RS, method: function, function: robustvit.bench.sparse_rs.patched}
