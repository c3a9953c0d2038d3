// A parsed template. Offsets refer to the source, for errors. In the comments below, a number
// stands for the operand, expression or block with that index.

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "compute_service/chat/jinja/value.h"

namespace lockstep::compute::jinja {

struct Expression {
  enum class Kind {
    kConstant,
    kVariable,     // name
    kList,         // [operands]
    kTuple,        // (operands)
    kDict,         // {0: 1, 2: 3, ...}
    kAttribute,    // 0.name
    kItem,         // 0[1]
    kSlice,        // 0[1:2:3]
    kCall,         // 0(the rest)
    kFilter,       // 0 | name(the rest)
    kTest,         // 0 is name(the rest)
    kSign,         // name 0, where the name is + or -
    kArithmetic,   // 0 name 1
    kComparison,   // 0 words[0] 1 words[1] 2 ...
    kNot,          // not 0
    kAnd,          // 0 and 1
    kOr,           // 0 or 1
    kConditional,  // 0 if 1 else 2
  };

  Kind kind = Kind::kConstant;
  size_t offset = 0;
  std::string name;
  std::vector<Expression> operands;
  std::vector<std::string> words;  // In a call: the names of the last arguments, or "**".
  Value constant;
  int depth = 1;
};

struct Statement;
using Block = std::vector<Statement>;

// The variable that holds a block's output for its filters. No template can write this name.
inline constexpr const char* kBlockOutputName = "the block";

struct Statement {
  enum class Kind {
    kPrint,     // Expression 0.
    kIf,        // Runs the block of the first true expression, or else the extra last block.
    kFor,       // for 0 in 1 if 2: block 0, else: block 1.
    kSet,       // 0 = 1.
    kSetBlock,  // 0 = 1, which filters the output of block 0.
    kFilter,    // Prints expression 0, which filters the output of block 0.
    kMacro,     // Expression 0 names it. A parameter has its name and, as an operand, its default.
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kPrint;
  size_t offset = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

}  // namespace lockstep::compute::jinja
