//! What each column is taken for, and what the report says of it.

use nhop_graph::{Dataset, Split};

use crate::support::{Files, edges, features, ids, links, npy, report, reports, split_ids, types};

const EDGES: &str = "src,dst\na,b\nb,c\nc,d\n";

/// Nodes `a` to `d` with the further `columns`, whose rows are parted by `/ `.
fn nodes(columns: &str, rows: &str) -> Files {
    let rows = ('a'..).zip(rows.split(" / ")).map(|(id, row)| format!("{id};{row}\n"));
    Files::new(&[
        ("e.csv", EDGES),
        ("n.csv", &format!("id;{columns}\n{}", String::from_iter(rows))),
    ])
}

fn read(files: &Files, flags: &str) -> Dataset {
    files.read(&format!("edges=e.csv nodes=n.csv {flags}"))
}

#[test]
fn masks_are_splits_and_no_features() {
    let files = nodes(
        "x;y;train_mask;val_mask;test_mask",
        "1;p;True;False;False / 2;q;True;False;False / 3;p;False;True;False / 4;q;False;False;True",
    );
    let data = read(&files, "label=y");
    assert_eq!(
        (split_ids(&data), features(&data)[0].len()),
        (["a b", "c", "d"].map(String::from), 1)
    );
    nodes("y;train_mask;test_mask", "p;1;0 / q;1;1")
        .refuses("edges=e.csv nodes=n.csv label=y", "n.csv:3: column 4 (test_mask)");
}

#[test]
fn a_date_is_a_time_unless_it_can_be_read_two_ways() {
    let expected =
        features(&read(&nodes("day", "2024-01-02 / 2024-02-01 / 2024-03-04 / 2024-04-03"), ""));
    assert_eq!(
        features(&read(
            &nodes("day", "2 Jan 2024 / 1 February 2024 / 04.03.2024 / 2024-04-03T02:00+02:00"),
            ""
        )),
        expected
    );
    let unclear = nodes("day", "02/01/2024 / 01/02/2024 / 04/03/2024 / 03/04/2024");
    unclear.refuses("edges=e.csv nodes=n.csv", "--date-format %d/%m/%Y or %m/%d/%Y");
    assert_eq!(features(&read(&unclear, "date-format=%d/%m/%Y")), expected);
}

#[test]
fn numbers_in_one_cell_are_a_vector() {
    let expected = features(&read(&nodes("u;v", "0.5;1 / 1.5;4 / 2;2 / 7;-1"), ""));
    for form in [
        "U V",
        "U,V",
        "[U V]",
        "(U, V)",
        "{U,V}",
        "tensor([U, V])",
        "[np.float64(U), np.float64(V)]",
    ] {
        let rows = [["0.5", "1"], ["1.5", "4"], ["2", "2"], ["7", "-1"]]
            .map(|[u, v]| form.replace('U', u).replace('V', v));
        assert_eq!(features(&read(&nodes("vector", &rows.join(" / ")), "")), expected, "{form}");
    }
}

#[test]
fn numbers_may_have_units_and_groups() {
    let expected = features(&read(&nodes("x", "1200.5 / 3 / -40 / 1000000"), ""));
    for rows in ["$1,200.50 / $3 / ($40) / $1,000,000", "1.200,5 € / 3 € / -40 € / 1.000.000 €"]
    {
        assert_eq!(features(&read(&nodes("x", rows), "")), expected, "{rows}");
    }
}

#[test]
fn a_missing_label_is_named_and_no_class() {
    let files = nodes("y", "fraud / unknown / fine / unknown");
    reports(&read(&files, "label=y"), "--missing-label=unknown");
    let data = read(&files, "label=y missing-label=unknown");
    assert_eq!(
        (data.labels().unwrap().names(), data.labels().unwrap().class_sizes()),
        (&["fine", "fraud"].map(String::from)[..], vec![1, 1])
    );
    assert!(!report(&data).contains("warning"), "{}", report(&data));
}

#[test]
fn users_and_films_are_kept_apart_or_warned_of() {
    let files = Files::new(&[
        (
            "e.csv",
            "userId,movieId,rating,timestamp\n1,1,4.5,964982703\n1,2,3,964982704\n2,3,5,964982705\n",
        ),
        ("movies.csv", "movieId,year\n1,1990\n2,1991\n3,1995\n4,2000\n"),
    ]);
    let merged = files.read("edges=e.csv");
    reports(&merged, "--bipartite");
    reports(&merged, "not used: rating (for --weight), timestamp (times, for --time)");
    assert_eq!(types(&files.read("edges=e.csv nodes=movies.csv bipartite")), "4 movie, 2 user");
}

#[test]
fn each_file_may_have_ends_of_its_own() {
    let files = Files::new(&[
        ("pays.csv", "fee,payee,payer\n1,b,a\n"),
        ("calls.csv", "caller,mast,callee\nb,m,c\n"),
    ]);
    let tables = "edges=pays=pays.csv,calls=calls.csv";
    for ends in [
        "src=payer,caller dst=payee,callee",
        "src=calls.csv=caller,pays=payer dst=pays.csv=payee,calls=callee",
    ] {
        assert_eq!(
            edges(&files.read(&format!("{tables} {ends}"))),
            "a-node:pays:node>b b-node:calls:node>c"
        );
    }
}

#[test]
fn an_end_in_the_table_of_nodes_is_no_feature() {
    let files = Files::new(&[("staff.csv", "id,boss,age\n1,2,30\n2,3,40\n3,3,50\n")]);
    let data = files.read("edges=staff.csv nodes=staff.csv src=id dst=boss");
    assert_eq!(
        (edges(&data), features(&data)),
        ("1>2 2>3 3>3".into(), vec![vec![-1.225], vec![0.0], vec![1.225]])
    );
    reports(&data, "boss (an end of the edges)");
}

#[test]
fn the_first_columns_are_taken_only_without_evidence_and_the_report_says_so() {
    let files = Files::new(&[("e.csv", "p,q,r\n1,2,3\n4,5,6\n")]);
    reports(&files.read("edges=e.csv"), "the ends are the first columns that fit");
    let files = Files::new(&[
        ("e.csv", "p,q,r\n1,a,b\n4,b,c\n"),
        ("n.csv", "age,who\n30.5,a\n40,b\n50,c\n"),
    ]);
    let data = read(&files, "");
    assert_eq!((edges(&data), ids(&data).concat()), ("a>b b>c".into(), "abc".into()));
}

#[test]
fn what_looks_wrong_gets_a_warning() {
    let totals = "id,x\na,1\nb,2\nc,3\nd,4\ne,5\nAll,15\n";
    for (edges, nodes, message) in [
        ("src,dst\n1.23457E+17,1.23458E+17\n", "id\n1.23457E+17\n", "look like rounded numbers"),
        (EDGES, totals, "holds the totals"),
        (EDGES, "id,city\na,Rome\nb,rome\nc,Oslo\n", "`Rome` and `rome` are two categories"),
        ("src,dst\na,x\nb,y\n", "id\na\nb\n", "no id in the edges' column dst"),
        ("src,dst\na,\"b\nb,c\nc,d\"\na,c\n", "id\na\nc\n", "swallowed rows"),
    ] {
        reports(&read(&Files::new(&[("e.csv", edges), ("n.csv", nodes)]), ""), message);
    }
}

#[test]
fn files_of_held_out_links_are_no_part_of_the_graph() {
    let files =
        Files::new(&[("e.csv", EDGES), ("v.csv", "src,dst\na,c\n"), ("t.csv", "dst,src\nd,a\n")]);
    let data = files.read("edges=e.csv valid-edges=v.csv test-edges=t.csv");
    assert_eq!(
        [edges(&data), links(&data, Split::Valid), links(&data, Split::Test)],
        ["a>b b>c c>d", "a>c", "a>d"]
    );
}

#[test]
fn an_arrays_columns_may_be_categories() {
    let files = Files::new(&[
        ("e.txt", &b"0 1\n1 2\n"[..]),
        ("x.npy", &npy("<f4", false, "3, 2", &[6.0, 0.5, 8.0, 1.5, 6.0, 0.0])),
    ]);
    assert_eq!(
        features(&files.read("edges=e.txt features=x.npy categorical=1")),
        [[1.0, 0.0, 0.5], [0.0, 1.0, 1.5], [1.0, 0.0, 0.0]]
    );
    files.refuses("edges=e.txt features=x.npy categorical=all", "feature 2 has fractions");
}

#[test]
fn a_header_above_text_is_known_by_its_words_or_by_naming_no_node() {
    let rows = String::from_iter((0..30).map(|node| format!("u{node},u{}\n", node + 1)));
    let nodes = String::from_iter((0..31).map(|node| format!("u{node},{node}.5\n")));
    let files = Files::new(&[
        ("follows.csv", format!("follower,followee\n{rows}")),
        ("mentors.csv", format!("mentor,pupil\n{rows}")),
        ("n.csv", format!("id,age\n{nodes}")),
    ]);
    for flags in ["edges=follows.csv", "edges=mentors.csv nodes=n.csv"] {
        assert_eq!(files.read(flags).graph().edge_count(), 30, "{flags}");
    }
    files.refuses("edges=mentors.csv", "could be a header or data");
}

#[test]
fn a_split_with_a_strange_word_is_refused_and_never_a_feature() {
    for rows in ["p;train / q;trian / p;test / q;val", "p;Training / q;holdout", "p;0 / q;1 / p;2"]
    {
        nodes("y;split", rows).refuses("edges=e.csv nodes=n.csv label=y", "(split) holds");
    }
    let data = read(&nodes("y;split", "p;train / q;val / p;test / ;unlabeled"), "label=y");
    assert_eq!(split_ids(&data), ["a", "b", "c"]);
}

#[test]
fn a_split_among_the_edges_is_read_on_request_and_otherwise_remembered() {
    let files = Files::new(&[
        ("masks.csv", "src,dst,train_mask,val_mask,test_mask\na,b,1,0,0\nb,c,0,1,0\nc,a,0,0,1\n"),
        ("train.csv", EDGES),
        ("test.csv", "src,dst\na,d\n"),
    ]);
    let data = files.read("edges=masks.csv edge-split-column=test_mask");
    assert_eq!(
        [edges(&data), links(&data, Split::Valid), links(&data, Split::Test)],
        ["a>b", "b>c", "c>a"]
    );
    for (flags, remedy) in
        [("edges=masks.csv", "--edge-split-column"), ("edges=train.csv,test.csv", "--test-edges")]
    {
        let notes = nhop_formats::Notes::of(&files.read(flags)).unwrap();
        assert!(notes.unread_split().is_some_and(|cause| cause.contains(remedy)), "{flags}");
    }
}

#[test]
fn columns_that_only_look_like_ends_are_passed_over_or_warned_of() {
    let rows = |row: &dyn Fn(usize) -> String| String::from_iter((0..40).map(|at| row(at) + "\n"));
    let files = Files::new(&[
        (
            "cites.csv",
            "paper,year,reference\n".to_string()
                + &rows(&|at| format!("{at},{},{}", 20 + at % 9, 39 - at)),
        ),
        (
            "follows.csv",
            "fan,idol,source,target\n".to_string()
                + &rows(&|at| format!("u{at},u{},s{},t", 39 - at, at % 2)),
        ),
        ("counted.txt", "41 40\n".to_string() + &rows(&|at| format!("{at} {}", at / 2))),
        ("ring.txt", rows(&|at| format!("{at} {}", (at + 1) % 40))),
        ("ages.csv", "age,x\n".to_string() + &rows(&|at| format!("{},0.5", 18 + at))),
    ]);
    reports(&files.read("edges=cites.csv"), "from column paper to column reference");
    reports(&files.read("edges=follows.csv"), "fan and idol of the edges could also be their ends");
    reports(&files.read("edges=counted.txt"), "seems to count the nodes and the edges");
    reports(&files.read("edges=ring.txt nodes=ages.csv"), "pass --id none");
}

#[test]
fn tables_without_a_row_for_each_edge_are_refused() {
    let row = |row: usize| {
        Vec::from_iter((0..8).map(|at| u8::from(at == (row + 1) % 8).to_string())).join(" ") + "\n"
    };
    let files = Files::new(&[
        ("dense.txt", String::from_iter((0..8).map(row))),
        ("lists.jsonl", "{\"src\": 1, \"dst\": [2, 3]}\n{\"src\": 2, \"dst\": [3]}\n".into()),
    ]);
    files.refuses("edges=dense.txt", "dense adjacency matrix");
    files.refuses("edges=lists.jsonl", "DataFrame.explode");
}

#[test]
fn a_shuffled_index_is_no_feature() {
    reports(&read(&nodes("index;x", "7;0.5 / 2;1.5 / 9;2 / 0;4"), ""), "index (row numbers)");
}
