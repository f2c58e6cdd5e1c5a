//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// The host's memory, or the lowest limit of the control groups that this process is in.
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
    limits.fold(system.totalram as usize * system.mem_unit as usize, usize::min)
}
