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

  void visit_closure(void* context, void (*visit)(void* context, void* closure)) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (closure) visit(context, closure.get());
  }

  Closure closure;
  Backward backward;
  std::vector<SavedVariable> saved;
};

// Returns null, or a message as `Backward` does.
using Ready = const char* (*)(void* context, size_t input, const Tensor* gradient);

struct ReadyHook : FunctionPreHook {
  ReadyHook(void* context, Ready ready, size_t input) : context(context), ready(ready), input(input) {}

  variable_list operator()(const variable_list& gradients) override {
    auto error = gradients[0].defined() ? ready(context, input, &gradients[0]) : nullptr;
    TORCH_CHECK(!error, error);
    return gradients;
  }

  void* context;
  Ready ready;
  size_t input;
};

variable_list list(const Tensor* const* tensors, size_t count) {
  variable_list result;
  for (size_t i = 0; i < count; i++) result.push_back(*tensors[i]);
  return result;
}

}  // namespace

// Does nothing unless an operator of nhop's made `tensor`, and operators are being recorded.
extern "C" void nhop_visit_closure(const Tensor* tensor, void* context, void (*visit)(void*, void*)) {
  if (!at::GradMode::is_enabled() || tensor->is_view()) return;
  auto node = dynamic_cast<NhopBackward*>(tensor->grad_fn().get());
  if (node) node->visit_closure(context, visit);
}

// With `bypass` one input is listed, and the gradients go to the `input_count` of the operator that made it.
extern "C" char* nhop_record(const Tensor* output, const Tensor* const* inputs, size_t input_count,
                             bool bypass, const Tensor* const* saved, size_t saved_count,
                             void* closure, Backward backward, void (*drop)(void*)) {
  return guarded([&] {
    Closure owned(closure, drop);
    auto variables = list(inputs, bypass ? 1 : input_count);
    if (!at::GradMode::is_enabled() || !any_variable_requires_grad(variables)) return;
    TORCH_CHECK(!bypass || (variables[0].grad_fn() && variables[0].grad_fn()->num_outputs() == input_count),
                "the tensor has changed since its producer was looked up");
    std::shared_ptr<NhopBackward> node(new NhopBackward(std::move(owned), backward), deleteNode);
    node->set_next_edges(bypass ? edge_list(variables[0].grad_fn()->next_edges())
                                : collect_next_edges(variables));
    set_history(*output, node);
    for (auto& tensor : list(saved, saved_count)) {
      // An alias keeps its shape if the caller gives the tensor other data, and still shares its version.
      bool is_output = tensor.is_same(*output);
      node->saved.emplace_back(is_output ? tensor : tensor.detach(), is_output);
    }
  });
}

// `ready` is told of the gradient of each of the first `watched` inputs, as soon as that is whole.
extern "C" char* nhop_gradients(const Tensor* loss, const Tensor* const* inputs, size_t count,
                                size_t watched, void* context, Ready ready, Tensor** results) {
  return guarded([&] {
    size_t hooked = 0;
    auto unhook = c10::make_scope_exit([&] {
      while (hooked > 0) impl::hooks(*inputs[--hooked]).pop_back();
    });
    for (; hooked < watched; hooked++) {
      TORCH_CHECK(inputs[hooked]->is_leaf(), "only a leaf's gradient can be watched");
      impl::add_hook(*inputs[hooked], std::make_unique<ReadyHook>(context, ready, hooked));
    }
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
