//! Lets this package's programs find libtorch.

fn main() {
    nhop_link::link_libtorch();
}
