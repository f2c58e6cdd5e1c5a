//! Tables with times, and with labels on their edges.

use nhop_graph::{Clock, Dataset, Split};

use crate::support::{Files, reports};

fn times(data: &Dataset) -> Vec<i64> {
    let events = data.history().unwrap().events();
    (0..events.count()).map(|event| events.time(event)).collect()
}

fn timed(cells: &[&str]) -> Files {
    let rows = cells.iter().map(|time| format!("a,b,{time}\n"));
    Files::new(&[("e.csv", format!("src,dst,when\n{}", String::from_iter(rows)))])
}

const TIMED: &str = "edges=e.csv time=when";

fn parts(data: &Dataset) -> [Vec<u32>; 3] {
    Split::ALL.map(|split| {
        let mut part = Vec::from_iter(data.splits().nodes(split).iter().map(|one| one.get()));
        part.sort_unstable();
        part
    })
}

#[test]
fn times_are_kept_exactly_and_repeats_stay() {
    let data = timed(&["1700000000000000001", "1700000000000000000", "-5", "-5"]).read(TIMED);
    assert_eq!(times(&data), [1_700_000_000_000_000_001, 1_700_000_000_000_000_000, -5, -5]);
    let data = timed(&["1289241911.72836", "3"]).read(TIMED);
    assert_eq!(times(&data), [1_289_241_911.728_36, 3.0].map(Clock::from_real));
    let data = timed(&["2024-03-01T10:00:00.000001Z", "2024-03-01 12:00:00+02:00"]).read(TIMED);
    assert_eq!(times(&data), [1_709_287_200_000_001, 1_709_287_200_000_000]);
}

#[test]
fn a_table_as_users_save_it_has_the_same_times() {
    let clean = times(&timed(&["2024-03-13", "2024-04-02"]).read(TIMED));
    for text in [
        "\u{feff}SRC;DST;When\r\na;b;13.03.2024\r\n\r\na;b;02.04.2024\r\n",
        "Payments in spring\n\nsrc\tdst\twhen\na\tb\t3/13/2024\na\tb\t4/2/2024\n",
    ] {
        assert_eq!(times(&Files::new(&[("e.csv", text)]).read(TIMED)), clean, "{text}");
    }
}

#[test]
fn the_split_is_by_time_with_ties_in_the_earlier_part() {
    let files = timed(&["9", "1", "2", "3", "4", "5", "6", "6", "6", "8"]);
    assert_eq!(parts(&files.read(TIMED)), [vec![1, 2, 3, 4, 5, 6, 7, 8], vec![], vec![0, 9]]);
    reports(&files.read(TIMED), "none is left to validate;");
    let halves =
        files.import(TIMED).split("0.3,0.2,0.5".parse::<nhop_formats::SplitChoice>().unwrap());
    assert_eq!(parts(&halves.read().unwrap()), [vec![1, 2, 3], vec![4, 5], vec![0, 6, 7, 8, 9]]);
    reports(&timed(&["1", "1", "1"]).read(TIMED), "none is left to validate or test");
}

#[test]
fn a_doubtful_time_is_named_with_its_row_and_consequence() {
    for (cells, place, consequence) in [
        (&["2024-01-01", "soon"][..], "e.csv:3", "unknown which examples may see the row"),
        (&["2024-01-01", "17"], "e.csv:3", "cannot be put in order"),
        (&["5", ""], "e.csv:3", "no place between past and future"),
        (&["01/02/2024", "03/04/2024"], "e.csv", "would mix past and future"),
        (&["1700000000000000001", "0.5"], "e.csv:3", "kept exactly"),
    ] {
        timed(cells).refuses(TIMED, place);
        timed(cells).refuses(TIMED, consequence);
    }
    let mixed = timed(&["2024-01-01T10:00:00+02:00", "2024-01-01T11:00:00"]).read(TIMED);
    reports(&mixed, "e.csv:3: its time has no zone");
    reports(&mixed, "see hours into the future");
    timed(&["1", "2"]).refuses("edges=e.csv time=date", "--time");
    timed(&["1", "2"]).refuses("edges=e.csv time=when until=2024-01-01", "--until");
}

#[test]
fn labelled_edges_that_repeat_stay_apart() {
    let files = Files::new(&[("e.csv", "src,dst,sign\na,b,good\na,b,bad\nb,a,\na,b,good\n")]);
    for flags in ["", "undirected"] {
        let data = files.read(&format!("edges=e.csv edge-label=sign {flags}"));
        assert_eq!(data.history().unwrap().events().count(), 4);
        assert_eq!(data.labels().unwrap().labelled().count(), 3);
    }
    files.refuses("edges=e.csv edge-label=sing", "--edge-label");
    files.refuses("edges=e.csv edge-label=sign relation=sign", "would give it away");
}

#[test]
fn a_damaged_table_with_times_never_panics() {
    let text = "src,dst,when,y\na,b,2024-01-01 10:00,1\nb,c,2024-02-01 11:30,0\nc,a,2024-03-01,1\n";
    assert!(
        Files::new(&[("e.csv", text)]).damage("e.csv", &format!("{TIMED} edge-label=y"), 300) > 30
    );
}
