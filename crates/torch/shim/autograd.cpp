// An autograd node whose backward pass is a Rust closure.

#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "shim.h"

using at::Tensor;
using namespace torch::autograd;

// Fills `results` with new tensors or nulls, one per input. Returns null, or a message that lives
// until the thread's next call.
using Backward = const char* (*)(void* closure, const Tensor* gradient, const Tensor* const* saved,
                                 const uint8_t* needed, Tensor** results);
using Closure = std::unique_ptr<void, void (*)(void*)>;

namespace {

struct NhopBackward : Node {
  NhopBackward(Closure closure, Backward backward)
      : closure(std::move(closure)), backward(backward) {}

  variable_list apply(variable_list&& gradients) override {
    std::lock_guard<std::mutex> lock(mutex_);
    TORCH_CHECK(closure, "backward through an nhop operator ran twice without keeping the graph");
    TORCH_CHECK(!at::GradMode::is_enabled(), "nhop operators have no second derivative");
    variable_list outputs(num_outputs());
    if (!gradients[0].defined()) return outputs;

    variable_list unpacked;
    for (auto& variable : saved) unpacked.push_back(variable.unpack(shared_from_this()));
    std::vector<const Tensor*> pointers;
    for (auto& tensor : unpacked) pointers.push_back(&tensor);
    std::vector<uint8_t> needed;
    for (size_t i = 0; i < outputs.size(); i++) needed.push_back(task_should_compute_output(i));

    Tensor gradient = gradients[0].contiguous();
    std::vector<Tensor*> results(outputs.size());
    auto error = backward(closure.get(), &gradient, pointers.data(), needed.data(), results.data());
    TORCH_CHECK(!error, error);
    for (size_t i = 0; i < outputs.size(); i++) {
      if (results[i]) outputs[i] = *results[i];
      delete results[i];
    }
    return outputs;
  }

  void release_variables() override {
    std::lock_guard<std::mutex> lock(mutex_);
    saved.clear();
    closure.reset();
  }

  Closure closure;
  Backward backward;
  std::vector<SavedVariable> saved;
};

variable_list list(const Tensor* const* tensors, size_t count) {
  variable_list result;
  for (size_t i = 0; i < count; i++) result.push_back(*tensors[i]);
  return result;
}

}  // namespace

extern "C" char* nhop_record(const Tensor* output, const Tensor* const* inputs, size_t input_count,
                             const Tensor* const* saved, size_t saved_count, void* closure,
                             Backward backward, void (*drop)(void*)) {
  return guarded([&] {
    Closure owned(closure, drop);
    auto variables = list(inputs, input_count);
    if (!at::GradMode::is_enabled() || !any_variable_requires_grad(variables)) return;
    std::shared_ptr<NhopBackward> node(new NhopBackward(std::move(owned), backward), deleteNode);
    node->set_next_edges(collect_next_edges(variables));
    set_history(*output, node);
    for (auto& tensor : list(saved, saved_count)) {
      node->saved.emplace_back(tensor, tensor.is_same(*output));
    }
  });
}

extern "C" char* nhop_gradients(const Tensor* loss, const Tensor* const* inputs, size_t count,
                                Tensor** results) {
  return guarded([&] {
    // On this thread even for a GPU, so that a stream capture sees the whole pass.
    auto& state = c10::AutogradState::get_tls_state();
    auto restore = c10::make_scope_exit([&state, was = state.get_multithreading_enabled()] {
      state.set_multithreading_enabled(was);
    });
    state.set_multithreading_enabled(false);
    auto gradients = grad({*loss}, list(inputs, count), {}, false, false, /*allow_unused=*/true);
    for (size_t i = 0; i < count; i++) {
      if (gradients[i].defined()) results[i] = new Tensor(gradients[i]);
    }
  });
}
