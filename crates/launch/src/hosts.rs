//! The hosts of a job that is started by hand.

use crate::LaunchError;

/// This host's place among several, on each of which the same command is run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Hosts {
    pub(crate) count: usize,
    pub(crate) index: usize,
    pub(crate) rendezvous: (String, u16),
    pub(crate) job: String,
}

impl Hosts {
    const MAX: usize = 1 << 12;

    /// Host `index` of `count`. They meet at `rendezvous`, which is `HOST:PORT` on host 0.
    pub fn new(count: usize, index: usize, rendezvous: &str) -> Result<Self, LaunchError> {
        if index >= count || count > Self::MAX {
            return Err(LaunchError::Hosts(format!(
                "--host-rank {index} must be below --hosts {count}, and that at most {}",
                Self::MAX
            )));
        }
        let split = rendezvous.rsplit_once(':').and_then(|(host, port)| {
            Some((host.trim_matches(['[', ']']).to_string(), port.parse().ok()?))
        });
        let rendezvous = split.filter(|(host, port)| !host.is_empty() && *port > 0).ok_or_else(|| {
            LaunchError::Hosts(format!("--rendezvous is `{rendezvous}`, but must be host 0's HOST:PORT, such as 10.0.0.1:29500"))
        })?;
        Ok(Self { count, index, rendezvous, job: String::new() })
    }

    /// Admits only hosts that give the same `id`.
    pub fn job_id(self, id: &str) -> Self {
        Self { job: id.into(), ..self }
    }

    /// This host's number.
    pub fn index(&self) -> usize {
        self.index
    }
}
