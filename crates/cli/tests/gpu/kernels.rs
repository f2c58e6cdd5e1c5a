//! What can be checked of the real toolchain without a GPU.

use std::fs;

use libtest_mimic::Trial;
use nhop_cuda::{Program, nvrtc};
use nhop_torch::cuda;

use crate::support::trials;

pub fn trials() -> Vec<Trial> {
    nvrtc::prefer_folder(&cuda::wheel_folder("cu13"));
    let compiling =
        trials![every_kernel_compiles_for_sm_80_and_sm_90, a_compile_error_quotes_the_compiler];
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
    for program in [&nhop_sampler::cuda::PROGRAM, &nhop_models::PROGRAM, &nhop_train::PROGRAM] {
        let images = [80, 90].map(|architecture| {
            nvrtc::compile(program, architecture).unwrap_or_else(|error| panic!("{error}"))
        });
        assert!(images[0] != images[1] && program.kernels().count() > 0);
        for kernel in program.kernels() {
            assert!(images.iter().all(|image| has_symbol(image, kernel)), "{kernel}");
        }
    }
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
