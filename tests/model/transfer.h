// The model of TransferParts: whole arrays, and the boxes of them that ranks
// have and want. It looks at one element at a time.

#ifndef TREECOMM_TESTS_MODEL_TRANSFER_H_
#define TREECOMM_TESTS_MODEL_TRANSFER_H_

#include <memory>
#include <vector>

#include "treecomm/tests/model/script.h"

namespace treecomm::model {

struct Shipment {
  struct Part {
    int rank;
    int whole;  // Which one.
    DType dtype;
    Sizes offset;
    Sizes shape;
  };

  // Where the parts that ranks have of one differ in dtype, every dtype holds
  // its numbers exactly.
  std::vector<Array> wholes;
  std::vector<Part> had = {};
  std::vector<Part> wanted = {};
  bool cast = false;
  Unused unused = Unused::kError;
};

Script::Traits TraitsOfTransfer();
std::shared_ptr<const Script> ScriptOf(Shipment shipment);

// One that is free of errors.
Shipment RandomShipment(int ranks, Random& random, const TreeOptions& options);

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_MODEL_TRANSFER_H_
