// SPDX-License-Identifier: MIT
// The fused cells of LSTM and GRU, which PyTorch calls on accelerators and lacks on the CPU. They
// are registered for the CPU, so that the fallback makes one kernel of each.
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include <optional>
#include <tuple>

namespace fam::softgpu {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

Tensor plus(const Tensor& tensor, const MaybeTensor& other) {
  return other && other->defined() ? tensor.add(*other) : tensor;
}

// The slopes of the two activations, from their values.
Tensor sigmoid_slope(const Tensor& value) { return value.sub(value.square()); }
Tensor tanh_slope(const Tensor& value) { return value.square().neg().add(1); }

// The third result holds the activated gates: input, forget, candidate and output.
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& from_input, const Tensor& from_hidden,
                                             const Tensor& cell, const MaybeTensor& input_bias,
                                             const MaybeTensor& hidden_bias) {
  const Tensor gates = plus(from_input, input_bias).add(plus(from_hidden, hidden_bias));
  const auto gate = gates.unsafe_chunk(4, 1);
  const Tensor next = gate[1].sigmoid_().mul(cell).add(gate[0].sigmoid_().mul(gate[2].tanh_()));
  return {gate[3].sigmoid_().mul(next.tanh()), next, gates};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const MaybeTensor& hidden_gradient,
                                                      const MaybeTensor& next_gradient,
                                                      const Tensor& cell, const Tensor& next,
                                                      const Tensor& gates, bool has_bias) {
  const auto gate = gates.unsafe_chunk(4, 1);
  const Tensor squashed = next.tanh();
  const Tensor by_hidden = plus(at::zeros_like(next), hidden_gradient);
  const Tensor by_next = plus(by_hidden.mul(gate[3]).mul(tanh_slope(squashed)), next_gradient);
  const Tensor by_gates = at::cat(
      {by_next.mul(gate[2]).mul(sigmoid_slope(gate[0])),
       by_next.mul(cell).mul(sigmoid_slope(gate[1])), by_next.mul(gate[0]).mul(tanh_slope(gate[2])),
       by_hidden.mul(squashed).mul(sigmoid_slope(gate[3]))},
      1);
  return {by_gates, by_next.mul(gate[1]), has_bias ? by_gates.sum(0) : Tensor()};
}

// The second result holds the reset and update gates, the candidate, the former state, and the
// former state's term in the candidate.
std::tuple<Tensor, Tensor> gru_cell(const Tensor& from_input, const Tensor& from_hidden,
                                    const Tensor& state, const MaybeTensor& input_bias,
                                    const MaybeTensor& hidden_bias) {
  const auto input = plus(from_input, input_bias).unsafe_chunk(3, 1);
  const auto hidden = plus(from_hidden, hidden_bias).unsafe_chunk(3, 1);
  const Tensor reset = input[0].add(hidden[0]).sigmoid();
  const Tensor update = input[1].add(hidden[1]).sigmoid();
  const Tensor candidate = input[2].add(reset.mul(hidden[2])).tanh();
  return {state.sub(candidate).mul(update).add(candidate),
          at::cat({reset, update, candidate, state, hidden[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& gradient,
                                                                     const Tensor& saved,
                                                                     bool has_bias) {
  const auto parts = saved.unsafe_chunk(5, 1);
  const auto& [reset, update, candidate, state, term] =
      std::tie(parts[0], parts[1], parts[2], parts[3], parts[4]);
  const Tensor by_state = gradient.mul(update);
  const Tensor by_candidate = gradient.sub(by_state).mul(tanh_slope(candidate));
  const Tensor by_update = gradient.mul(state.sub(candidate)).mul(sigmoid_slope(update));
  const Tensor by_reset = by_candidate.mul(term).mul(sigmoid_slope(reset));
  const Tensor by_input = at::cat({by_reset, by_update, by_candidate}, 1);
  const Tensor by_hidden = at::cat({by_reset, by_update, by_candidate.mul(reset)}, 1);
  return {by_input, by_hidden, by_state, has_bias ? by_input.sum(0) : Tensor(),
          has_bias ? by_hidden.sum(0) : Tensor()};
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_thnn_fused_lstm_cell", lstm_cell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  library.impl("_thnn_fused_gru_cell", gru_cell);
  library.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

}  // namespace
}  // namespace fam::softgpu
