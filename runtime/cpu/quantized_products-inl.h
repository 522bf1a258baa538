// What linear.cc calls for a quantised matrix. Included once for each target, and compiled in
// widen_panel.cc and integer_linear.cc.
#if defined(CHORUS_RUNTIME_CPU_QUANTIZED_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_QUANTIZED_PRODUCTS_INL_H
#undef CHORUS_RUNTIME_CPU_QUANTIZED_PRODUCTS_INL_H
#else
#define CHORUS_RUNTIME_CPU_QUANTIZED_PRODUCTS_INL_H
#endif

#include "runtime/cpu/linear_inputs-inl.h"
#include "runtime/cpu/quantized_panel.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// Writes some `columns` of the panel that the widened matrix would have. T is a pair, or else
// float, which holds values of any dtype. The columns start at a whole kCodeBlock of inputs, and
// are written up to the end of one.
template <typename T>
void WidenPanel(const MatrixShape& shape, const QuantizedPanel& panel, Range columns, T* to);

// A whole LinearOp with its inputs in 8 bits.
void IntegerLinear(const Product& op, LinearScratch& scratch, ThreadPool& pool);
// Some `panels` of such a product, for up to a block of tokens.
void MultiplyGatheredIntegers(const Product& op, Range panels, OwnInputs own, IntegerProducts way);

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
