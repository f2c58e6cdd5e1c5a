#!/usr/bin/env bash
# The GPU tests and benchmark, as `cargo xtask gpu-test --bundle` packs them. Needs a GPU and a
# Python with torch 2.11 and NumPy. It goes on past a failure, stops within 8 minutes, and leaves
# its logs in $OUT. GRAPH chooses the benchmark's graph, and LIBTORCH another libtorch than Python's.
# With NHOP_EMULATOR set it is a rehearsal: the same stages, tiny, with PyG on the CPU.
set -u
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=${OUT:-$here/logs}
mkdir -p "$out"

torch=${LIBTORCH:-$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')} ||
    { echo "$python has no torch" >&2; exit 1; }
# Python keeps its own libraries, which need not be nhop's.
peer=(env "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" "$python")
export LD_LIBRARY_PATH=$torch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NHOP_TEST_BINARY=$here/nhop PYTHONDONTWRITEBYTECODE=1

if [[ -v NHOP_EMULATOR ]]; then
    graph=${GRAPH:-tiny} steps=2 warmup=4 rounds=1 peer_device=cpu
    sizes=(--fanouts 2,2,2 --hidden 16 --batch-size 32)
    smoke=(--epochs 1 --fanouts 2,2 --hidden 16)
    tests=emulated::bench
else
    graph=${GRAPH:-products} steps=192 warmup=10 rounds=2 peer_device=cuda
    sizes=()
    smoke=(--epochs 3)
    tests=gpu::
fi

summary=()
failed=0
# stage NAME SECONDS COMMAND...: runs for at most that long, and never past the overall deadline.
stage() {
    local name=$1 limit=$(($2 < 465 - SECONDS ? $2 : 465 - SECONDS))
    shift 2
    echo "== $name"
    if ((limit > 0)) && timeout --kill-after 3 "$limit" "$@" >>"$out/$name.log" 2>&1; then
        summary+=("passed   $name")
    else
        summary+=("FAILED   $name")
        failed=1
    fi
    tail -n 30 "$out/$name.log" 2>/dev/null | cut -c 1-300
}
skip() { summary+=("skipped  $1: $2"); }

timeout 300 "${peer[@]}" "$here/make_graph.py" "$graph" "$work/graph" >"$out/graph.log" 2>&1 &
making_graph=$!

stage smoke 30 "$here/nhop" doctor
stage smoke 40 "$here/nhop" train --gpu 0 "${smoke[@]}"
stage tests 170 "$here/gpu-tests" "$tests" --test-threads 6
# Without a usable GPU every test is skipped, which must not read as a pass.
if grep -qs 'ok\. 0 passed' "$out/tests.log"; then
    summary[-1]="FAILED   tests: none ran, for lack of a usable GPU"
    failed=1
fi
# Some sandboxes have the tool but do not let it reach the device.
if [[ ! -v NHOP_EMULATOR ]] &&
    timeout 20 compute-sanitizer --report-api-errors no --error-exitcode 1 "$here/nhop" doctor >/dev/null 2>&1; then
    stage sanitizer 60 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
        --report-api-errors no "$here/gpu-tests" gpu::kernel --skip 32_bits --test-threads 1
else
    skip sanitizer "compute-sanitizer is not installed, or cannot run here"
fi

wait "$making_graph" || { summary+=("FAILED   graph") failed=1; tail -n 30 "$out/graph.log"; }
flags=(--data "$work/graph" --steps "$steps" --warmup "$warmup" "${sizes[@]}")
has_peer=$("${peer[@]}" -c 'import importlib.util as u; print(bool(u.find_spec("torch_geometric")))')
for precision in bf16 f32; do
    for _ in $(seq "$rounds"); do
        stage "nhop-$precision" 30 "$here/nhop" bench "${flags[@]}" --gpu 0 --precision "$precision"
        if [[ $has_peer == True ]]; then
            stage "pyg-$precision" 40 "${peer[@]}" "$here/bench_pyg.py" "${flags[@]}" \
                --device "$peer_device" --loader torch --precision "$precision"
        else
            skip "pyg-$precision" "torch_geometric is not installed"
        fi
    done
done
for variant in --eager "--mode pinned-cuda --cache-size 0" "--mode cpu-cuda"; do
    # shellcheck disable=SC2086
    stage nhop-variants 30 "$here/nhop" bench "${flags[@]}" --gpu 0 --precision bf16 $variant
done

echo "== summary"
printf '%s\n' "${summary[@]}" | uniq
[[ ! -v NHOP_EMULATOR ]] || echo "A rehearsal: these times say nothing about a GPU."
best() { grep -so '"batches_per_s": *[0-9.]*' "$out/$1.log" | sed 's/.*: *//' | sort -g | tail -n 1; }
for precision in bf16 f32; do
    awk -v p="$precision" -v steps="$steps" -v ours="$(best "nhop-$precision")" -v peer="$(best "pyg-$precision")" 'BEGIN {
        if (ours) printf "%s: %.2f ms a step, %.3f s for %d steps\n", p, 1000 / ours, steps / ours, steps
        if (ours && peer) printf "%s: %.1fx PyG (%.2f ms a step)\n", p, ours / peer, 1000 / peer
    }'
done
exit "$failed"
