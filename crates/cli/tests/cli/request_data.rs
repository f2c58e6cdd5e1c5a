//! Tables of people, and random new rows for them.

use serde_json::{Value, json};

use crate::served::{Served, amend, assert_same_rows, objects, predicted};
use crate::support::{Sandbox, draw, table};

const PEOPLE: u64 = 90;
const NODES: &str = "person,age,town,joined,bio,kind";
const EDGES: &str = "whom,who,strength,amount,channel";
pub const COLUMNS: &str = "--src who --dst whom --weight strength --edge-features amount,channel";

fn person(id: u64, version: u64) -> String {
    let value = |column: u64, bound| draw(8 * version + column, id, bound);
    let age = if value(0, 9) == 0 {
        String::new()
    } else {
        format!("{}.5", 9 * (id % 2) + value(1, 25 + 40 * version))
    };
    let bio =
        Vec::from_iter((0..8).map(|word| format!("w{}", draw(id + 1000 * version, word, 25))))
            .join(" ");
    format!(
        "p{id},{age},t{},2024-0{}-1{},{bio},k{}",
        value(2, 3 + version),
        1 + value(3, 9),
        value(4, 9),
        id % 3
    )
}

/// A third of them touch the hub `p0`. Some are loops or repeats, and some have no weight.
fn tie(at: u64, version: u64, among: u64) -> String {
    let value = |column: u64, bound| draw(8 * version + column + 100, at, bound);
    let ends = [value(0, among), if value(1, 3) == 0 { 0 } else { value(2, among) }];
    let [whom, who] = if value(3, 2) == 0 { ends } else { [ends[1], ends[0]] };
    format!("p{whom},p{who},{},{}.5,c{}", value(4, 4), value(5, 2), value(6, 2))
}

/// `people.csv` and `ties.csv`, whose destinations come first.
pub fn people() -> Sandbox {
    Sandbox::new()
        .file("people.csv", table(NODES, PEOPLE, |id| person(id, 0)))
        .file("ties.csv", table(EDGES, 130, |at| tie(at, 0, PEOPLE)))
}

/// Random new rows, replaced rows and new edges, some with ends that have no row; as a request for all nodes. The
/// tables with them are `people2.csv` and `ties2.csv`.
pub fn amendment(sandbox: &Sandbox, version: u64) -> Value {
    let (new, replaced) = (draw(1, version, 4), draw(2, version, 3));
    let ids = Vec::from_iter(
        (PEOPLE..PEOPLE + new).chain((0..replaced).map(|at| 30 * at + draw(3, version, 30))),
    );
    let nodes = table(NODES, ids.len() as u64, |at| person(ids[at as usize], version));
    let edges = table(EDGES, 2 + draw(4, version, 6), |at| match at {
        0 => tie(version, 0, PEOPLE),
        1 => format!("p{},p{},2,0.5,c0", draw(5, version, PEOPLE), PEOPLE + version % 2 * new),
        _ => tie(at, version, PEOPLE + new),
    });
    amend(sandbox, ["people.csv", "people2.csv"], &nodes, true);
    amend(sandbox, ["ties.csv", "ties2.csv"], &edges, false);
    json!({ "nodes": objects(&nodes), "edges": objects(&edges) })
}

/// Trains `run` on [`people`] with `model`, and holds a server with `flags` to `nhop predict` under some amendments.
pub fn serves_what_the_tables_predict(
    sandbox: &Sandbox,
    model: &str,
    flags: &str,
    versions: std::ops::Range<u64>,
) {
    let tables = format!("--edges ties.csv --nodes people.csv --label kind {COLUMNS}");
    sandbox.run(&format!("train {tables} --hidden 8 --epochs 2 {model} --out run --force"), 0);
    let server = Served::start(sandbox, &format!("run {flags}"));
    for version in versions {
        let (mut request, case) =
            (amendment(sandbox, version), format!("{model}, amendment {version}"));
        let expected =
            predicted(sandbox, "--edges ties2.csv --nodes people2.csv --weight strength");
        request["ids"] = expected.iter().map(|row| row["id"].clone()).collect();
        assert_same_rows(&server.predict(&request), &expected, &case);
        // One node at a time has the search for changed rows meet elsewhere.
        for row in expected.iter().rev().step_by(7).chain(&expected[..1]) {
            request["ids"] = json!([row["id"]]);
            assert_same_rows(&server.predict(&request), std::slice::from_ref(row), &case);
        }
    }
}
