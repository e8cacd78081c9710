{
  global: PyInit__core; TreecommOpenMpi; TreecommOpenNccl;
  local: *;
};
