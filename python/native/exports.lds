{
  global: PyInit__core; Treecomm*;
  local: *;
};
