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
for program in nhop gpu-tests; do
    gzip --decompress <"$here/$program.gz" >"$work/$program" && chmod +x "$work/$program" || exit 1
done

torch=${LIBTORCH:-$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')} ||
    { echo "$python has no torch" >&2; exit 1; }
# Python keeps its own libraries, which need not be nhop's.
peer=(env "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" "$python")
export LD_LIBRARY_PATH=$torch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NHOP_TEST_BINARY=$work/nhop PYTHONDONTWRITEBYTECODE=1

if [[ -v NHOP_EMULATOR ]]; then
    graph=${GRAPH:-tiny} steps=2 peer_steps=2 warmup=4 rounds=1 peer_device=cpu
    sizes=(--fanouts 2,2,2 --hidden 16 --batch-size 32)
    smoke=(--epochs 1 --fanouts 2,2 --hidden 16)
    tests=emulated::bench loader_tests=trimmed
else
    graph=${GRAPH:-products} steps=192 peer_steps=48 warmup=10 rounds=${ROUNDS:-3} peer_device=cuda
    sizes=()
    smoke=(--epochs 3)
    tests=gpu:: loader_tests=a_gpu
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
    tail -n 12 "$out/$name.log" 2>/dev/null | cut -c 1-200
}
skip() { summary+=("skipped  $1: $2"); }

{
    timeout 300 "${peer[@]}" "$here/make_graph.py" "$graph" "$work/graph" --relations 16 &&
        timeout 60 "${peer[@]}" "$here/graph_set.py" "$work/graph-set"
} >"$out/graph.log" 2>&1 &
making_graph=$!

stage smoke 30 "$work/nhop" doctor
stage smoke 40 "$work/nhop" train --gpu 0 "${smoke[@]}"
stage tests 170 "$work/gpu-tests" "$tests" --skip gpu_hangs --test-threads "$(nproc)"
# Without a usable GPU every test is skipped, which must not read as a pass.
if grep -qs 'ok\. 0 passed' "$out/tests.log"; then
    summary[-1]="FAILED   tests: none ran, for lack of a usable GPU"
    failed=1
fi
# It keeps the whole GPU busy, so it runs alone.
stage hang 30 "$work/gpu-tests" "${tests%%::*}::the_rank_whose_gpu_hangs"
# Some sandboxes have the tool but do not let it reach the device.
if [[ ! -v NHOP_EMULATOR ]] &&
    timeout 20 compute-sanitizer --report-api-errors no --error-exitcode 1 "$work/nhop" doctor >/dev/null 2>&1; then
    stage sanitizer 70 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
        --report-api-errors no "$work/gpu-tests" gpu::kernel --skip 32_bits --test-threads 1
else
    skip sanitizer "compute-sanitizer is not installed, or cannot run here"
fi

wait "$making_graph" || { summary+=("FAILED   graph") failed=1; tail -n 30 "$out/graph.log"; }
has() { "${peer[@]}" -c 'import importlib.util as u, sys; print(all(map(u.find_spec, sys.argv[1:])))' "$@"; }
has_peer=$(has torch_geometric)
if [[ $(has torch_geometric pytest psutil) == True ]]; then
    with_loaders=(env "PYTHONPATH=$here/site" "${peer[@]}")
    stage loaders 40 "${with_loaders[@]}" -m pytest -q -p no:cacheprovider "$here/site/tests" -k "$loader_tests"
    stage loader-batches 30 "${with_loaders[@]}" "$here/bench_loader.py" "$work/graph" --library nhop.pyg --device "$peer_device"
else
    skip loaders "torch_geometric, pytest or psutil is not installed"
fi

# Each work's name, data and flags; flags for nhop alone; and PyG's forms of the graph, if it takes part.
works=(
    "sage-step-bf16|graph|--precision bf16||csr coo"
    "sage-step-f32|graph|--precision f32||csr coo"
    "sage-inference-bf16|graph|--precision bf16 --what infer --batch-size 0||csr"
    "sage-inference-f32|graph|--precision f32 --what infer --batch-size 0||csr"
    "gat-step-bf16|graph|--precision bf16 --model gat||coo"
    "rgcn-step-bf16|graph|--precision bf16 --model rgcn||coo"
    "gin-step-f32|graph-set|--task graph --model gin --fanouts=-1,-1,-1 --hidden 64 --batch-size 32||coo"
    "sage-step-bf16-deterministic|graph|--precision bf16|--deterministic|"
    "sage-step-bf16-pinned|graph|--precision bf16|--mode pinned-cuda --cache-size 0|"
    "sage-step-bf16-cpu-cuda|graph|--precision bf16|--mode cpu-cuda|"
)

# The milliseconds that each run in a log took for a step, or for an inference, in ascending order.
times_in() {
    sed -nE 's/.*"seconds": *([0-9.e-]+).*/s \1/p; t; s/.*"batches_per_s": *([0-9.e-]+).*/rate \1/p' "$1" 2>/dev/null |
        awk '{ print $1 == "s" ? 1000 * $2 : 1000 / $2 }' | sort -g
}
median() { times_in "$1" | awk '{ all[NR] = $1 } END { if (NR) print (all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2 }'; }
# Of a work's forms, the one in which PyG has been fastest.
best_form() {
    for form in $2; do median "$out/pyg-$1-$form.log" | sed "s/$/ $form/"; done | sort -g | awk 'NR == 1 { print $2 }'
}

# nhop and PyG take turns. After the first round PyG keeps its best form, and rounds go on while there is time.
for round in $(seq "$rounds"); do
    for each in "${works[@]}"; do
        IFS='|' read -r name data flags own forms <<<"$each"
        ((round == 1 || SECONDS < 420)) || break 2
        ((round == 1)) || forms=$(best_form "$name" "$forms")
        read -ra flags <<<"--warmup $warmup ${sizes[*]} $flags"
        # shellcheck disable=SC2086
        stage "nhop-$name" 30 "$work/nhop" bench --data "$work/$data" --gpu 0 --steps "$steps" "${flags[@]}" $own >/dev/null
        [[ $has_peer == True ]] || forms=
        for form in $forms; do
            # A form that PyG lacks on this device is no failure, as long as another runs.
            timeout 40 "${peer[@]}" "$here/bench_pyg.py" --data "$work/$data" --device "$peer_device" --loader torch \
                --steps "$peer_steps" "${flags[@]}" --adj "$form" >>"$out/pyg-$name-$form.log" 2>&1
        done
        if [[ -n $forms && -z $(best_form "$name" "$forms") ]]; then
            summary+=("FAILED   pyg-$name") failed=1
        fi
    done
done
[[ $has_peer == True ]] || skip pyg "torch_geometric is not installed"

echo "== summary"
printf '%s\n' "${summary[@]}" | awk '!seen[$0]++'
[[ ! -v NHOP_EMULATOR ]] || echo "A rehearsal: these times say nothing about a GPU."
for each in "${works[@]}"; do
    IFS='|' read -r name _ _ _ forms <<<"$each"
    form=$(best_form "$name" "$forms")
    awk -v name="$name" -v form="$form" -v ours="$(median "$out/nhop-$name.log")" -v peer="$(median "$out/pyg-$name-$form.log")" \
        -v runs="$(times_in "$out/nhop-$name.log" | wc -l)" 'BEGIN {
        if (ours) printf "%-29s %9.3f ms (median of %d)", name, ours, runs
        if (ours && peer) printf "  PyG with %s %9.3f ms  %.1fx", form, peer, peer / ours
        if (ours) printf "\n"
    }'
done
exit "$failed"
