//! Edges and ids from tables, however they were saved.

use indexmap::IndexSet;
use nhop_formats::{Columns, Export};
use nhop_graph::Dataset;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Files, describe, edges, ids};

const EDGES: &str = "src,dst\nann,bo\nbo,cy\ncy,ann\ncy,di\n";
const NODES: &str = "id,age,city,y\nann,1.5,Rome,a\nbo,2.5,Oslo,b\ncy,4,Rome,a\n";
const BOTH: &str = "edges=e.csv nodes=n.csv label=y";

fn pair(edges: impl AsRef<[u8]>, nodes: impl AsRef<[u8]>) -> Files {
    Files::new(&[("e.csv", edges.as_ref()), ("n.csv", nodes.as_ref())])
}

fn only_edges(text: &str, flags: &str) -> String {
    let read = Files::new(&[("e.txt", text)]).import(&format!("edges=e.txt {flags}")).read();
    read.map_or_else(|error| error.to_string(), |data| edges(&data))
}

#[test]
fn ids_are_text() {
    let files = pair(
        "src,dst\n7,007\nNA,\"a,b\"\né,9007199254740993\n9007199254740992,7.0\n#x,\" 7\"\n",
        "",
    );
    let expected =
        ["7", "007", "NA", "a,b", "é", "9007199254740993", "9007199254740992", "7.0", "#x", " 7"];
    assert_eq!(ids(&files.read("edges=e.csv")), expected);
}

#[test]
fn files_as_programs_save_them_read_as_clean_ones() {
    type Change = fn(&str) -> Vec<u8>;
    fn lines(text: &str, change: impl Fn(usize, &str) -> String) -> Vec<u8> {
        text.lines()
            .enumerate()
            .flat_map(|(row, line)| (change(row, line) + "\n").into_bytes())
            .collect()
    }
    fn quoted(line: &str) -> String {
        format!("\"{}\"", line.replace(',', "\",\""))
    }
    let changes: [Change; 17] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| {
            format!("\u{feff}{}", text.replace(',', "\t"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| format!("sep=;\n{}", text.replace(',', ";").replace('.', ",")).into(),
        |text| text.replace(',', "  ").into(),
        |text| text.replace(',', " | ").trim_end().into(),
        |text| text.replace('\n', ",\n\n,,\n").into(),
        |text| format!("Export of 3 May\n\n{text}").into(),
        |text| format!("Friends,,,\n{text}").into(),
        |text| format!("# made by \"hand\n# of x,\"y\n{text}# the end\n").into(),
        |text| lines(text, |_, line| quoted(line)),
        |text| lines(text, |_, line| quoted(line).replace(',', ", ")),
        |text| {
            lines(text, |row, line| {
                if row == 0 {
                    format!(" {} ", line.to_uppercase().replace(',', " , "))
                } else {
                    line.into()
                }
            })
        },
        |text| {
            lines(text, |row, line| {
                format!(
                    "{},{line}",
                    row.checked_sub(1).map_or(String::new(), |row| row.to_string())
                )
            })
        },
        |text| {
            lines(text, |row, line| {
                quoted(&format!(
                    "{},{line}",
                    if row == 0 { String::new() } else { row.to_string() }
                ))
            })
        },
        |text| {
            lines(text, |row, line| {
                quoted(&if row == 0 { line.into() } else { format!("{row},{line}") })
                    .replace(',', " ")
            })
        },
        |text| {
            lines(text, |row, line| {
                if row == 2 {
                    format!("{}\n{line}", text.lines().next().unwrap())
                } else {
                    line.into()
                }
            })
        },
    ];
    let expected = describe(&pair(EDGES, NODES).read(BOTH));
    for change in changes {
        let nodes = change(NODES);
        assert_eq!(
            pair(change(EDGES), &nodes).outcome(BOTH),
            expected,
            "{}",
            String::from_utf8_lossy(&nodes)
        );
    }
}

#[test]
fn a_first_row_is_a_header_only_on_evidence() {
    for (text, flags, expected) in [
        ("1 2\n2 3\n", "", "1>2 2>3"),
        ("# FromNodeId\tToNodeId\n1\t2\n", "", "1>2"),
        ("# to from\n1 2\n", "src=from", "2>1"),
        ("left,right\n1,2\n", "", "1>2"),
        ("My edges\nsrc dst\n1 2\n", "", "1>2"),
        ("\"V1\" \"V2\"\n\"1\" 5 6\n\"4\" 6 7\n", "", "5>6 6>7"),
        ("0,1\na,b\n", "", "a>b"),
        ("head,tail\ntail,leg\n", "", "head>tail tail>leg"),
        ("#made.py\n# today\na b c\nb\nc\n", "adjacency", "a>b a>c"),
        ("1 2\n#more edges\n2 3\n", "", "1>2 2>3"),
        ("0 1 {}\n1 2 {'weight': 4, 'color': 'r'}\n", "", "0>1 1>2"),
        ("p|1 p|2\np|2 p|3\n", "", "p|1>p|2 p|2>p|3"),
        ("1 2 0,5\n", "", "1>2"),
        ("1,2,3;4\n", "", "1>2"),
        ("FROM,To\na,b\n", "", "a>b"),
        ("id,Target,Source\nx,a,b\n", "", "b>a"),
        ("u,v,w\na,b,0.5\n", "", "a>b"),
        ("u,v\na,b\n", "dst=u", "b>a"),
        ("a,b\nb,c\n", "", "a>b b>c"),
        ("to,be\nbe,or\n", "", "be>or to>be"),
        ("a,7\n8,9\n", "", "8>9 a>7"),
        ("a,b,1\nc,d,2\n", "", "a>b c>d"),
        ("a,b\nc,d\n", "header=edges", "c>d"),
        ("a,b\nc,d\n", "no-header=all", "a>b c>d"),
        ("from,to\nc,d\n", "no-header=edges", "c>d from>to"),
        ("1 2 3\n4\n2 1\n", "adjacency", "1>2 1>3 2>1"),
    ] {
        assert_eq!(only_edges(text, flags), expected, "{text}");
    }
    assert!(
        only_edges("a,b\nc,d\n", "")
            .contains("e.txt:1: `a,b` could be a header or data; pass --header=edges")
    );
    assert_eq!(edges(&pair("ann,bo\ncy,di\n", NODES).read(BOTH)), "ann>bo cy>di");
    for text in [
        "who,whom\ncy,bo\n",
        "who,whom,\ncy,bo,\n",
        "a,b\nc,d\n1,2\n",
        "a,b,?\nc,d,1\n",
        "a b\n1 2 3\n2 3 4\n",
    ] {
        pair(text, NODES).refuses(BOTH, "could be a header or data");
    }
}

#[test]
fn parts_may_be_gzipped_reordered_headerless_or_empty() {
    let files = Files::new(&[
        ("e/0.csv", ""),
        ("e/1.csv.gz", "src,dst\nann,bo\n"),
        ("e/2.csv", "DST;SRC\ncy;bo\n"),
        ("e/3.csv", "cy,ann\ncy,di\n"),
        ("e/_SUCCESS", "x"),
        ("other.csv", "from,to\na,b\n"),
    ]);
    assert_eq!(describe(&files.read("edges=e")), describe(&pair(EDGES, "").read("edges=e.csv")));
    files.refuses("edges=e,other.csv", "other.csv: has no column `src`");
}

#[test]
fn bad_tables_are_named_with_the_place_and_the_remedy() {
    let long = format!("src,dst\n1,2\n{}", "x".repeat(140 << 20));
    for (edges, nodes, flags, message) in [
        (
            EDGES,
            "id,y\nann,a\nbo,b\nann,c\n",
            "",
            "n.csv:4: column 1 holds the duplicate id `ann`, first seen on line 2",
        ),
        (EDGES, "id,x,y\nann,1,a\nbo,2\n", "", "n.csv:3: has 2 columns, but the table has 3"),
        ("1,2,3\n2,3\n3,4\n", NODES, "", "e.csv:1: has 3 columns, but the table has 2"),
        ("5\n2,3\n3,4\n", NODES, "", "e.csv:1: has 1 columns"),
        (
            EDGES,
            "id,x,y\nann,1,a\nbo,2,b\ncy,two,a\n",
            "",
            "n.csv:4: column 2 (x) holds `two`, but must be a finite",
        ),
        (EDGES, "id,x,y\nann,1,a\nbo,-inf,b\n", "", "n.csv:3: column 2 (x) holds `-inf`"),
        (
            EDGES,
            "id,x,y\nann,\"1,200\",a\nbo,5%,b\n",
            "",
            "say which marks decimals with --decimal",
        ),
        (
            EDGES,
            "id;x;y\nann;1.200;a\nbo;0,5;b\n",
            "",
            "in column `x`, a comma or point could group",
        ),
        (
            EDGES,
            "id,x,z\nann,1,a\n",
            "",
            "n.csv: has no column `y` for --label; its columns are id, x, z",
        ),
        (EDGES, "id,x,x,y\nann,1,2,a\n", "", "two columns called `x`"),
        (
            EDGES,
            ",code,y\n0,7,a\n1,8,b\n",
            "",
            "the ids could be in the unnamed first column or in `code`",
        ),
        (EDGES, NODES, "ignore=size", "no column `size` for --ignore"),
        (EDGES, NODES, "split=city", "n.csv:2: column 3 (city) holds `Rome`, but must be train"),
        ("src,dst\nann,\n", NODES, "", "e.csv:2: column 2 (dst) holds ``, but must be an id"),
        ("src,dst\nann,bo\n\"bo,cy\nbo,ann\n", NODES, "", "e.csv:3: a quote never closes"),
        ("src,dst,w\nann,bo,-1\n", NODES, "weight=w", "e.csv:2: column 3 (w) holds `-1`"),
        ("src,dst\n1.0,2.0\n", NODES, "", "no edge touches a listed node"),
        (&long, NODES, "", "e.csv:3: the line is longer than the limit of 64 MiB"),
    ] {
        pair(edges, nodes).refuses(&format!("{BOTH} {flags}"), message);
    }
    pair(b"src,dst\nann,bo\n\xe9,bo\n", NODES).refuses(BOTH, "e.csv:3: the text is not UTF-8");
}

#[test]
fn a_table_of_many_blocks_keeps_its_order_and_its_line_numbers() {
    let mut text = String::from("src,dst\n");
    (0..300_000).for_each(|row| text += &format!("\"n\n{row}\",{}\n", row % 1000));
    let data = pair(&text, "").read("edges=e.csv");
    assert_eq!(
        (data.graph().edge_count(), ids(&data).pop().unwrap()),
        (300_000, "n\n299999".into())
    );
    pair(text + "a,b,c\n", "").refuses("edges=e.csv", "e.csv:600002: has 3 columns");
}

#[test]
fn damaged_tables_never_panic() {
    let nodes = "id,x,tags,v,s,y\nann,1.5,a|b,\"[1, 2]\",train,a\nbo,,b,\"[3, 4]\",test,b\ncy,4,,[],val,a\n";
    let files = pair(EDGES, nodes);
    assert!(files.damage("n.csv", &format!("{BOTH} split=s"), 1500) > 300);
    assert!(files.damage("e.csv", BOTH, 500) > 50);
}

fn export(data: &Dataset, path: &std::path::Path) {
    let (nodes, names) = (Vec::from_iter(data.graph().nodes()), ["=1".to_string()]);
    let columns = [Columns::one("y").classes(&names)];
    Export::new(path)
        .unwrap()
        .write(data.node_types(), &nodes, &columns, |rows| Ok(vec![vec![0.0; rows.len()]]))
        .unwrap();
}

#[test]
fn text_that_a_spreadsheet_would_run_is_written_behind_an_apostrophe() {
    let files = pair("src,dst\n=A1,-5\n'=x,'tis\n@me,-a\n", "");
    export(&files.read("edges=e.csv"), &files.path("out.csv"));
    let written = std::fs::read_to_string(files.path("out.csv")).unwrap();
    assert_eq!(written, "id,y\n'=A1,'=1\n-5,'=1\n''=x,'=1\n'tis,'=1\n'@me,'=1\n'-a,'=1\n");
    export(&files.read("edges=e.csv"), &files.path("out.parquet"));
    assert!(files.damage("out.parquet", "edges=e.csv nodes=out.parquet", 600) > 200);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 150, ..Default::default() })]

    #[test]
    fn any_ids_survive_import_saving_and_export(
        pairs in prop::collection::vec(["[0-9]{1,20}|[a0,;|\" é\t\n#=']{1,4}"; 2], 1..20),
        separator in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut csv = csv::WriterBuilder::new().delimiter(separator).quote_style(csv::QuoteStyle::Always).from_writer(vec![]);
        csv.write_record(["src", "dst"]).unwrap();
        pairs.iter().for_each(|pair| csv.write_record(pair).unwrap());
        let files = pair(csv.into_inner().unwrap(), "");
        files.read("edges=e.csv").save(files.path("saved")).unwrap();
        let data = Dataset::open(files.path("saved")).unwrap();
        let mut expected = Vec::from_iter(pairs.iter().map(|[from, to]| format!("{from}>{to}")));
        expected.sort();
        prop_assert_eq!(edges(&data), expected.join(" "));

        export(&data, &files.path("out.parquet"));
        let distinct = Vec::from_iter(IndexSet::<&String>::from_iter(pairs.iter().flatten()).into_iter().cloned());
        prop_assert_eq!(ids(&files.read("edges=e.csv nodes=out.parquet")), distinct);
    }
}
