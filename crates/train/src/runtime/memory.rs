//! How much memory this process may use.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The host's memory, or the lowest limit of this process and the control groups that it is in.
pub(crate) fn limit() -> usize {
    let system = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| {
            fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group).ancestors().filter_map(read).min()
    });
    let of_process = [Resource::As, Resource::Data]
        .map(|limit| getrlimit(limit).current.map(|bytes| bytes as usize));
    limits
        .chain(of_process.into_iter().flatten())
        .fold(system.totalram as usize * system.mem_unit as usize, usize::min)
}
