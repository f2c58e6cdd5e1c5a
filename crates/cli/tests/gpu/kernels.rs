//! What can be checked of the real toolchain without a GPU.

use std::fs;

use libtest_mimic::Trial;
use nhop_cuda::{Program, nvrtc};
use nhop_torch::cuda;

use crate::support::trials;

static PROGRAMS: [&Program; 3] =
    [&nhop_sampler::cuda::PROGRAM, &nhop_models::PROGRAM, &nhop_train::PROGRAM];

pub fn trials() -> Vec<Trial> {
    nvrtc::prefer_folder(&cuda::wheel_folder("cu13"));
    let compiling = trials![
        every_kernel_compiles_for_sm_80_and_sm_90,
        no_kernel_spills,
        spills_and_occupancy_are_reported,
        a_compile_error_quotes_the_compiler
    ];
    let linking = trials![libtorch_exports_the_graph_methods_that_the_shim_looks_up];
    let (no_nvrtc, no_backend) =
        (nvrtc::version().is_err(), !cuda::libtorch_folder().join("libtorch_cuda.so").exists());
    let compiling = compiling.into_iter().map(|trial| trial.with_ignored_flag(no_nvrtc));
    compiling.chain(linking.into_iter().map(|trial| trial.with_ignored_flag(no_backend))).collect()
}

fn has_symbol(image: &[u8], name: &str) -> bool {
    image.split(|&byte| byte == 0).any(|text| text == name.as_bytes())
}

fn every_kernel_compiles_for_sm_80_and_sm_90() {
    for program in PROGRAMS {
        let images = [80, 90].map(|architecture| {
            nvrtc::compile(program, architecture).unwrap_or_else(|error| panic!("{error}"))
        });
        assert!(images[0] != images[1] && program.kernels().count() > 0);
        for kernel in program.kernels() {
            assert!(images.iter().all(|image| has_symbol(image, kernel)), "{kernel}");
        }
    }
}

fn no_kernel_spills() {
    let mut spills = Vec::new();
    for architecture in nvrtc::CHECKED_ARCHITECTURES {
        for program in PROGRAMS {
            let kernels = nvrtc::resources(program, architecture);
            let kernels = kernels.unwrap_or_else(|error| panic!("{error}")).into_iter();
            let spilling = kernels.filter(|kernel| kernel.spilled_bytes > 0);
            spills.extend(spilling.map(|kernel| format!("sm_{architecture}: {kernel:?}")));
        }
    }
    assert!(spills.is_empty(), "{}", spills.join("\n"));
}

fn spills_and_occupancy_are_reported() {
    let source = "
        KERNEL small(float* values) { values[thread_index()] = 0; }
        KERNEL shares(float* values) {
          __shared__ float kept[10240];
          kept[threadIdx.x] = values[threadIdx.x];
          __syncthreads();
          values[threadIdx.x] = kept[u32(*values)];
        }
        KERNEL spills(volatile float* values) {
          float kept[300];
          _Pragma(\"unroll\") for (u32 at = 0; at < 300; at++) kept[at] = values[at];
          _Pragma(\"unroll\") for (u32 at = 0; at < 300; at++) values[at] = kept[299 - at];
        }";
    let program = Program::new("hungry", Vec::leak(vec![source]));
    let [small, shares, spills] = &nvrtc::resources(&program, 90).unwrap()[..] else { panic!() };
    assert!(small.spilled_bytes == 0 && small.occupancy == 1.0, "{small:?}");
    assert!(shares.shared_bytes == 40_960 && shares.occupancy == 0.625, "{shares:?}");
    assert!(spills.spilled_bytes > 0 && spills.stack_bytes > 0, "{spills:?}");
}

fn a_compile_error_quotes_the_compiler() {
    let error = nvrtc::compile(&Program::new("broken", &["KERNEL broken() { nonsense; }"]), 90)
        .unwrap_err();
    assert!(error.to_string().contains("\"nonsense\" is undefined"), "{error}");
}

fn libtorch_exports_the_graph_methods_that_the_shim_looks_up() {
    let library = fs::read(cuda::libtorch_folder().join("libtorch_cuda.so")).unwrap();
    let names: Vec<_> = include_str!("../../../torch/shim/cuda.cpp")
        .split('"')
        .filter(|text| text.starts_with("_ZN"))
        .collect();
    assert!(names.len() == 5 && names.iter().all(|name| has_symbol(&library, name)));
}
