//! Users with tastes, and a knowledge graph with directions.

use std::fs;

use crate::support::{Sandbox, draw, table};

pub const USERS: u64 = 120;
pub const ITEMS: u64 = 80;
/// A user takes only items whose number is its own, modulo this.
pub const TASTES: u64 = 4;
/// Of each user.
pub const RATINGS: u64 = 10;

/// The item that `user` rates at its `turn`. No two turns have the same.
pub fn rated(user: u64, turn: u64) -> u64 {
    let liked = ITEMS / TASTES;
    let step = [1, 3, 7, 9][draw(1, user, 4) as usize];
    (draw(2, user, liked) + step * turn) % liked * TASTES + user % TASTES
}

/// The ratings of the `turns` of all users, with times that are not in the order of the rows.
fn ratings(turns: std::ops::Range<u64>) -> String {
    table("user,item,time", USERS * (turns.end - turns.start), |row| {
        let (user, turn) = (row % USERS, turns.end - 1 - row / USERS);
        format!("u{user},i{},{}", rated(user, turn), 1_700_000_000 + 1000 * turn + user)
    })
}

/// `ratings.csv`, which `train.csv` and `test.csv` divide by time. `users.csv` and `items.csv` give away each one's
/// taste, and have four more rows that nobody has rated. `friends.csv` joins users of one taste.
pub fn tastes() -> Sandbox {
    let nodes = |prefix: &str, count: u64| {
        table("id,kind", count + TASTES, |at| format!("{prefix}{at},k{}", at % TASTES))
    };
    let friend = |at| format!("u{at},u{}", (at + TASTES) % (USERS + TASTES));
    Sandbox::new()
        .file("ratings.csv", ratings(0..RATINGS))
        .file("train.csv", ratings(0..8))
        .file("test.csv", ratings(8..RATINGS))
        .file("users.csv", nodes("u", USERS))
        .file("items.csv", nodes("i", ITEMS))
        .file("friends.csv", table("src,dst", USERS + TASTES, friend))
}

pub const RATED: &str = "--edges ratings.csv --bipartite --task link";

/// Flags that between them use every loss and way to make users' and items' rows.
pub const RECOMMENDERS: [&str; 5] = [
    "",
    "--negatives 16 --links-per-pool 40 --negatives-by-degree --popularity-prior 0.3",
    "--model rows --loss bpr --negatives 2 --filter-negatives",
    "--model lightgcn --fanouts 3,2 --hide-links --negatives 16",
    "--model sage --fanouts 3,2 --loss softmax --negatives 16",
];

pub const ENTITIES: u64 = 96;
/// An entity's generation is its number modulo this.
pub const GENERATIONS: u64 = 8;

/// `triples.csv`: half of those in one generation are parents of each in the next, and know each in their own.
pub fn family() -> Sandbox {
    let mut rows = String::from("head,relation,tail\n");
    for (head, tail) in (0..ENTITIES * ENTITIES).map(|pair| (pair / ENTITIES, pair % ENTITIES)) {
        let relation = match (tail % GENERATIONS).checked_sub(head % GENERATIONS) {
            Some(0) if head != tail => "knows",
            Some(1) => "parent_of",
            _ => continue,
        };
        if draw(3, head * ENTITIES + tail, 2) == 0 {
            rows += &format!("e{head},{relation},e{tail}\n");
        }
    }
    Sandbox::new().file("triples.csv", rows)
}

pub const TRIPLES: &str = "--edges triples.csv --relation relation --task link";

/// Flags that between them use every scorer with a direction, over rows and over an R-GCN.
pub const COMPLETERS: [&str; 4] = [
    "--negatives 0",
    "--score rotate --negatives 24 --links-per-pool 50",
    "--score transe --loss logistic --negatives 3 --reciprocals=false",
    "--model rgcn --fanouts 3 --score complex --loss softmax --negatives 24 --reciprocals --n3 0.01",
];

/// The rows of what `nhop predict run` writes with `flags`, without the header.
#[track_caller]
pub fn predicted(sandbox: &Sandbox, flags: &str) -> Vec<Vec<String>> {
    sandbox.run(&format!("predict run {flags} --out predicted.csv"), 0);
    let text = fs::read_to_string(sandbox.path("predicted.csv")).unwrap();
    text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect()
}

/// The number in an id such as `u12`.
pub fn number(id: &str) -> u64 {
    id[1..].parse().unwrap()
}
