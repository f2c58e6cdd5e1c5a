//! How the ranks of one attempt of one job find each other.
//!
//! The store may outlive an attempt, as torchrun's does, so nothing in it is trusted to be fresh. Each
//! rank says hello with a random ticket, and rank 0 answers under that ticket with a random prefix, below
//! which all further keys lie. A dead rank's hello is answered too, but never confirmed.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use nhop_launch::Rank;
use nhop_torch::c10d::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{DistError, Result};

const POLL: Duration = Duration::from_millis(3);
/// How much longer than rank 0 the others wait, so that they learn its verdict.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hello {
    ticket: u64,
    version: String,
    ranks: usize,
    host: usize,
    is_loopback: bool,
}

/// The ranks that go ahead, each by its ticket and with its host; or why none does, and whether for good.
type Verdict = std::result::Result<Vec<(u64, usize)>, (String, bool)>;

pub(crate) struct Meeting {
    /// Two connections, with the attempt's prefix.
    pub stores: [Store; 2],
    pub rank: usize,
    /// Each rank's host.
    pub hosts: Vec<usize>,
    /// This host's address on the way to rank 0.
    pub address: IpAddr,
}

/// Ranks as `rank 1` or `ranks 2, 3`.
pub(crate) fn listed(ranks: &[usize]) -> String {
    let some = Vec::from_iter(ranks.iter().take(16).map(usize::to_string)).join(", ");
    format!(
        "rank{} {some}{}",
        if ranks.len() > 1 { "s" } else { "" },
        if ranks.len() > 16 { " and more" } else { "" }
    )
}

pub(crate) fn read<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<T>> {
    Ok(store
        .get(key)
        .map_err(DistError::LostPeer)?
        .map(|text| serde_json::from_str(&text))
        .transpose()?)
}

pub(crate) fn write(store: &Store, key: &str, value: &impl Serialize) -> Result<()> {
    store.set(key, &serde_json::to_string(value)?).map_err(DistError::LostPeer)
}

struct Guest {
    rank: Rank,
    patience: Duration,
    deadline: Instant,
    /// Where the keys of this job's hellos start.
    lobby: String,
}

impl Guest {
    fn place(&self) -> String {
        format!("{}:{}", self.rank.rendezvous().0, self.rank.rendezvous().1)
    }

    /// A listener on the rendezvous's own address, and so on that interface alone.
    fn listen(&self) -> Result<TcpListener> {
        let bind = || {
            TcpListener::bind(self.rank.rendezvous())
                .map_err(|cause| DistError::Listen { place: self.place(), cause })
        };
        let listener = self.rank.take_listener()?.map_or_else(bind, Ok)?;
        let name = self.rank.rendezvous().0;
        let is_meant = name == "localhost"
            || name.parse::<IpAddr>().is_ok()
            || self.rank.local_count() == self.rank.count();
        if !is_meant && listener.local_addr().is_ok_and(|bound| bound.ip().is_loopback()) {
            let cause = io::Error::other(
                "here that name means loopback, which other hosts cannot reach; put an address in --rendezvous or MASTER_ADDR",
            );
            return Err(DistError::Listen { place: self.place(), cause });
        }
        Ok(listener)
    }

    /// The first address of the rendezvous that answers.
    fn knock(&self) -> Result<SocketAddr> {
        let once = || {
            let mut last = Err(io::ErrorKind::NotFound.into());
            for address in self.rank.rendezvous().to_socket_addrs()? {
                last = last.or_else(|_| {
                    TcpStream::connect_timeout(&address, Duration::from_secs(2)).map(|_| address)
                });
            }
            last
        };
        loop {
            match once() {
                Err(_) if Instant::now() < self.deadline => {
                    thread::sleep(Duration::from_millis(50))
                }
                result => {
                    return result.map_err(|cause| {
                        self.absent(format!(
                            "nothing answers at {} ({cause}); start host 0",
                            self.place()
                        ))
                    });
                }
            }
        }
    }

    fn absent(&self, what: String) -> DistError {
        DistError::Absent { what, patience: self.patience }
    }

    fn judge(&self, local_hello: &Hello, other: &Hello, rank: usize) -> Option<String> {
        if other.version != local_hello.version {
            Some(format!(
                "rank {rank} runs nhop {}, but rank 0 runs {}; install the same on all hosts",
                other.version, local_hello.version
            ))
        } else if other.ranks != local_hello.ranks {
            Some(format!(
                "rank {rank} counts {} ranks in all, but rank 0 counts {}; give all hosts the same --hosts and --ranks",
                other.ranks, local_hello.ranks
            ))
        } else {
            (other.is_loopback != local_hello.is_loopback).then(|| {
                format!("of ranks 0 and {rank}, only one reaches {} by loopback; give an address that is the same for all hosts", self.place())
            })
        }
    }

    /// Rank 0's side: answers hellos until all ranks have confirmed, or time is up.
    fn admit(&self, store: &Store, local_hello: &Hello, prefix: &str) -> Result<Verdict> {
        let (mut hellos, mut waited_for) = (
            vec![Some(local_hello.clone()); local_hello.ranks],
            Vec::from_iter(1..local_hello.ranks),
        );
        while !waited_for.is_empty() && Instant::now() < self.deadline {
            for rank in std::mem::take(&mut waited_for) {
                if let Some(hello) = read::<Hello>(store, &format!("{prefix}/here/{rank}"))? {
                    if let Some(mismatch) = self.judge(local_hello, &hello, rank) {
                        return Ok(Err((mismatch, true)));
                    }
                    hellos[rank] = Some(hello);
                    continue;
                }
                waited_for.push(rank);
                let hello = read::<Hello>(store, &format!("{}/hello/{rank}", self.lobby))?;
                if let Some(hello) = hello.filter(|hello| hellos[rank].as_ref() != Some(hello)) {
                    write(store, &format!("{}/answer/{}", self.lobby, hello.ticket), &prefix)?;
                    hellos[rank] = Some(hello);
                }
            }
            // A host that counts otherwise may have none of the ranks that are waited for.
            let stranger = read::<(usize, Hello)>(store, &format!("{}/stranger", self.lobby))?;
            if let Some((rank, hello)) = stranger.filter(|_| !self.rank.is_served()) {
                write(store, &format!("{}/answer/{}", self.lobby, hello.ticket), &prefix)?;
                return Ok(Err((self.judge(local_hello, &hello, rank).unwrap_or_default(), true)));
            }
            thread::sleep(POLL);
        }
        let per_host = self.rank.local_count();
        let is_whole =
            |rank: &usize| !waited_for.iter().any(|absent| absent / per_host == rank / per_host);
        let goes_ahead =
            waited_for.is_empty() || (self.rank.restart_of().is_some() && is_whole(&0));
        if !goes_ahead {
            return Ok(Err((
                format!(
                    "{} did not arrive at {}; start every host",
                    listed(&waited_for),
                    self.place()
                ),
                false,
            )));
        }
        Ok(Ok((0..local_hello.ranks)
            .filter(is_whole)
            .filter_map(|rank| hellos[rank].as_ref().map(|hello| (hello.ticket, hello.host)))
            .collect()))
    }

    fn await_key<T: DeserializeOwned>(
        &self,
        store: &Store,
        key: &str,
        deadline: Instant,
    ) -> Result<T> {
        while Instant::now() < deadline {
            match read(store, key)? {
                Some(value) => return Ok(value),
                None => thread::sleep(POLL),
            }
        }
        let (place, rank) = (self.place(), self.rank.index());
        Err(self.absent(format!("rank 0 at {place} has not admitted rank {rank}: it is of another job, or has begun; check --rendezvous and --job-id")))
    }

    fn attempt(&self) -> Result<Meeting> {
        let (index, random) =
            (self.rank.index(), || RandomState::new().hash_one(std::process::id()));
        let listener = (index == 0 && !self.rank.is_served()).then(|| self.listen()).transpose()?;
        let place = listener
            .as_ref()
            .and_then(|listener| listener.local_addr().ok())
            .map_or_else(|| self.knock(), Ok)?;
        // Connecting such a socket sends nothing, but finds the route.
        let route = UdpSocket::bind((if place.is_ipv4() { "0.0.0.0" } else { "::" }, 0))
            .and_then(|socket| socket.connect(place).and(socket.local_addr()));
        let address = route.map_err(|cause| DistError::Listen { place: self.place(), cause })?.ip();
        let connect = |listener| {
            Store::connect((&place.ip().to_string(), place.port()), listener, self.patience + GRACE)
                .map_err(DistError::LostPeer)
        };
        let store = connect(listener)?;

        let is_loopback = address.is_loopback() && env::var_os("GLOO_SOCKET_IFNAME").is_none();
        let hello = Hello {
            ticket: random(),
            version: env!("CARGO_PKG_VERSION").into(),
            ranks: self.rank.count(),
            host: self.rank.host(),
            is_loopback,
        };
        let (prefix, verdict): (String, Verdict) = if index == 0 {
            let prefix = format!("nhop/{:016x}", random());
            write(&store, &format!("{}/ranks", self.lobby), &hello.ranks)?;
            let verdict = self.admit(&store, &hello, &prefix)?;
            write(&store, &format!("{prefix}/verdict"), &verdict)?;
            // The store goes with this process, and the others have yet to read it.
            thread::sleep(if verdict.is_err() { GRACE / 6 } else { Duration::ZERO });
            (prefix, verdict)
        } else {
            write(&store, &format!("{}/hello/{index}", self.lobby), &hello)?;
            let ranks: usize =
                self.await_key(&store, &format!("{}/ranks", self.lobby), self.deadline)?;
            if ranks != hello.ranks {
                write(&store, &format!("{}/stranger", self.lobby), &(index, &hello))?;
            }
            let prefix: String = self.await_key(
                &store,
                &format!("{}/answer/{}", self.lobby, hello.ticket),
                self.deadline,
            )?;
            write(&store, &format!("{prefix}/here/{index}"), &hello)?;
            let verdict = self.await_key(
                &store,
                &format!("{prefix}/verdict"),
                Instant::now() + self.patience + GRACE,
            )?;
            (prefix, verdict)
        };
        let members =
            verdict.map_err(
                |(why, is_final)| {
                    if is_final { DistError::Mismatch(why) } else { self.absent(why) }
                },
            )?;
        let rank = members.iter().position(|member| member.0 == hello.ticket).ok_or_else(|| {
            self.absent("the job has gone on without this host, or another has its --host-rank; start it again".into())
        })?;
        let stores = [store.below(&prefix)?, connect(None)?.below(&prefix)?];
        Ok(Meeting {
            stores,
            rank,
            hosts: members.iter().map(|member| member.1).collect(),
            address,
        })
    }
}

/// Meets the others, who have `patience` to arrive.
pub(crate) fn meet(rank: &Rank, patience: Duration) -> Result<Meeting> {
    let guest = Guest {
        rank: rank.clone(),
        patience,
        deadline: Instant::now() + patience,
        lobby: format!("nhop/job/{}", rank.job_id()),
    };
    let (silent, (sender, receiver)) = (
        guest.absent(format!(
            "the store at {} does not answer; check that host 0 is running",
            guest.place()
        )),
        channel(),
    );
    let meet = move || loop {
        match guest.attempt() {
            // It was an earlier attempt's store, which has now gone.
            Err(DistError::LostPeer(_))
                if guest.rank.index() > 0 && Instant::now() < guest.deadline =>
            {
                thread::sleep(Duration::from_millis(50))
            }
            result => return drop(sender.send(result)),
        }
    };
    // On a thread of its own, because a call to a frozen store may never return.
    thread::Builder::new().name("rendezvous".into()).spawn(meet).map_err(DistError::Spawn)?;
    receiver.recv_timeout(2 * (patience + GRACE)).unwrap_or(Err(silent))
}
