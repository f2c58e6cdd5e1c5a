//! New rows and edges on top of a data set give what the whole tables do.

use nhop_formats::Notes;
use nhop_graph::{Dataset, Split};

use crate::support::{Files, edges, features, ids, links, npy, npz, report, reports, split_ids};

const USERS: &str =
    "user,age,plan,class\n7,20,free,a\n8,30,team,b\n9,40,free,a\n10,50,team,b\n11,60,free,a\n";

fn add(files: &Files, data: &Dataset, flags: &str) -> Dataset {
    files.import(flags).added_to(data).unwrap_or_else(|error| panic!("{flags}: {error}"))
}

#[track_caller]
fn assert_same_graph(grown: &Dataset, whole: &Dataset) {
    assert_eq!(
        (ids(grown), edges(grown), features(grown)),
        (ids(whole), edges(whole), features(whole))
    );
    let values = |data: &Dataset| {
        let graph = data.graph();
        (
            graph.weights().map(|all| all.to_vec()),
            graph.features_of_edges(0..graph.edge_count()).to_vec(),
        )
    };
    assert_eq!(values(grown), values(whole));
    assert!(Notes::of(grown).unwrap().encodes_as(&Notes::of(whole).unwrap()));
}

fn classes(data: &Dataset) -> String {
    let labels = data.labels().unwrap();
    let class = |node| {
        if labels.is_labelled(node) {
            labels.name(labels.row(node)[0] as usize)
        } else {
            "-".into()
        }
    };
    data.graph().nodes().map(class).collect()
}

#[test]
fn categories_that_are_spelled_otherwise_get_a_warning() {
    for (plans, warning) in [
        (["free", "gold"], None),
        (
            ["free", "Team"],
            Some("has `Team`, which counts as a new category, where the model knows `team`"),
        ),
        (["free.", "team."], Some("2 of the 2 values in column plan")),
    ] {
        let new = format!("user,age,plan\n12,25,{}\n13,35,{}\n", plans[0], plans[1]);
        let files =
            Files::new(&[("users.csv", USERS), ("pays.csv", "from,to\n7,8\n"), ("new.csv", &new)]);
        let data = files.import("edges=pays.csv nodes=users.csv label=class").read().unwrap();
        let news = Notes::of(&add(&files, &data, "nodes=new.csv")).unwrap().news().concat();
        assert!(warning.map_or(!news.contains("warning"), |text| news.contains(text)), "{news}");
    }
}

#[test]
fn they_are_read_with_the_datas_encoders_and_flags() {
    let (old, new) = ("from,to,amount\n7,8,1.5\n9,10,2\n11,7,4\n", "12,7,3\n8,7,9\n");
    let files = Files::new(&[
        ("users.csv", USERS),
        ("pays.csv", old),
        // Its one age is an id that the edges name.
        ("new_users.csv", "plan;age;user\nteam;7;12\n"),
        ("new_pays.csv", &format!("from,to,amount\n{new}")),
        ("all_users.csv", &format!("{USERS}12,7,team,\n")),
        ("all_pays.csv", &format!("{old}{new}")),
    ]);
    for flags in ["", "undirected weight=amount", "reverse-relations", "feature-type=bf16"] {
        let data = files.import(&format!("edges=pays.csv nodes=users.csv label=class {flags}"));
        let data =
            data.edge_features(["amount"].into_iter().filter(|_| flags.is_empty())).read().unwrap();
        let whole =
            files.import(&format!("edges=all_pays.csv nodes=all_users.csv label=class {flags}"));
        let whole = whole.like(&Notes::of(&data).unwrap()).read().unwrap();
        let grown = add(&files, &data, "edges=new_pays.csv nodes=new_users.csv");
        assert_same_graph(&grown, &whole);
        assert_eq!((classes(&grown), split_ids(&grown)), ("ababa-".into(), split_ids(&data)));
        assert!(!report(&grown).contains("warning"), "{}", report(&grown));
    }
}

#[test]
fn each_file_may_come_alone_and_replaces_only_its_own_part() {
    let files = Files::new(&[
        ("users.csv", USERS),
        ("words.json", r#"{"7": [0], "8": [1], "9": [2, 0], "10": [], "11": [1]}"#),
        ("pays.csv", "from,to\n7,8\n9,10\n"),
        ("older.csv", "user,age,plan\n8,60,free\n"),
        ("new_words.json", r#"{"9": [1]}"#),
        ("stranger.csv", "from,to\n7,12\n"),
        ("new_user.csv", "user,age,plan\n12,20,free\n"),
    ]);
    let data = files.read("edges=pays.csv nodes=users.csv features=words.json label=class");
    let (before, width) = (features(&data), features(&data)[0].len());
    let mut expected = before.clone();
    expected[1][..width - 3].copy_from_slice(&before[4][..width - 3]);
    let grown = add(&files, &data, "nodes=older.csv");
    assert_eq!((features(&grown), edges(&grown)), (expected.clone(), edges(&data)));
    expected[2][width - 3..].copy_from_slice(&[0.0, 1.0, 0.0]);
    let grown = add(&files, &grown, "features=new_words.json");
    assert_eq!(features(&grown), expected);

    let grown = add(&files, &grown, "edges=stranger.csv");
    expected.push(vec![0.0; width]);
    assert_eq!((features(&grown), edges(&grown)), (expected, "7>12 7>8 9>10".into()));
    reports(
        &grown,
        "warning: 1 nodes, such as `12`, appear only in edges, so their features are zeros",
    );
    let error = files.import("nodes=new_user.csv").added_to(&data).unwrap_err();
    assert!(error.to_string().contains("give them with --features"), "{error}");
}

#[test]
fn nodes_keep_their_split_and_classes_go_by_name() {
    let new = String::from_iter((20..30).map(|id| format!("{id},{id},free,b\n")));
    let files = Files::new(&[
        ("users.csv", USERS),
        ("pays.csv", "from,to\n7,8\n9,10\n"),
        ("new.csv", &format!("user,age,plan,class\n{new}")),
        (
            "verdicts.csv",
            "user,class,split\n7,c,test\n8,a,test\n9,a,test\n10,a,test\n11,a,test\n30,a,valid\n",
        ),
    ]);
    let data = files.read("edges=pays.csv nodes=users.csv label=class split=0.6,0.2,0.2");
    let grown = add(&files, &data, "nodes=new.csv");
    assert_eq!(classes(&grown), "ababa".to_string() + &"b".repeat(10));
    assert!(
        split_ids(&grown).iter().zip(split_ids(&data)).all(|(now, then)| now.starts_with(&then))
    );
    assert_eq!(Split::ALL.map(|split| grown.splits().nodes(split).len()), [9, 3, 3]);

    let grown = add(&files, &data, "labels=verdicts.csv");
    let [train, valid, test] = split_ids(&data);
    assert_eq!(
        (classes(&grown), split_ids(&grown)),
        ("caaaaa".into(), [train, valid + " 30", test])
    );
    reports(&grown, "warning: 1 of the new labels' classes, such as `c`");
}

#[test]
fn types_grow_in_the_middle_of_the_graph() {
    let files = Files::new(&[
        ("ratings.csv", "userId,movieId\n1,1\n2,1\n"),
        ("tested.csv", "userId,movieId\n1,2\n"),
        ("movies.csv", "movieId,year,genre\n1,1990.5,x\n2,2000,y\n"),
        ("new.csv", "userId,movieId\n3,2\n1,3\n"),
        ("new_movies.csv", "movieId,year\n3,1995\n"),
        ("all.csv", "userId,movieId\n1,1\n2,1\n3,2\n1,3\n"),
        ("all_movies.csv", "movieId,year,genre\n1,1990.5,x\n2,2000,y\n3,1995,\n"),
    ]);
    let flags = "test-edges=tested.csv label=genre bipartite reverse-relations split=0.5,0,0.5";
    let data = files.read(&format!("edges=ratings.csv nodes=movies.csv {flags}"));
    let whole = files.import(&format!("edges=all.csv nodes=all_movies.csv {flags}"));
    let grown = add(&files, &data, "edges=new.csv nodes=new_movies.csv");
    assert_same_graph(&grown, &whole.like(&Notes::of(&data).unwrap()).read().unwrap());
    assert_eq!((classes(&grown), links(&grown, Split::Test)), ("xy----".into(), "1>2".into()));
    assert_eq!(split_ids(&grown), split_ids(&data));
    for (flags, message) in [
        ("edges=user:likes:movie=new.csv", "has the relation"),
        ("nodes=shop=new_movies.csv", "no type of node `shop`"),
    ] {
        let error = files.import(flags).added_to(&data).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn arrays_go_on_from_the_last_node() {
    let members = [
        ("edge_index", npy("<i8", false, "2, 1", &[0.0, 1.0])),
        ("x", npy("<f4", false, "2, 2", &[1.0, 2.0, 3.0, 4.0])),
    ];
    let files = Files::new(&[
        ("graph.npz", npz(&members)),
        ("x.npy", npy("<f4", false, "1, 2", &[5.0, 6.0])),
        ("wide.npy", npy("<f4", false, "1, 3", &[5.0, 6.0, 7.0])),
        ("new.csv", "src,dst\n2,0\n".into()),
        ("timed.csv", "src,dst,at\n2,0,5\n".into()),
    ]);
    let data = files.read("source=graph.npz");
    let grown = add(&files, &data, "edges=new.csv features=x.npy");
    assert_eq!(
        (edges(&grown), features(&grown).concat()),
        ("0>1 2>0".into(), vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
    );
    for (flags, message) in [
        ("features=wide.npy", "the new ones have 3"),
        ("edges=timed.csv weight=at", "--weight"),
        ("edges=timed.csv time=at", "not for data with times"),
        ("edges=new.csv undirected", "cannot change the direction"),
        ("", "needs what is new"),
    ] {
        let error = files.import(flags).added_to(&data).unwrap_err();
        assert!(error.to_string().contains(message), "{flags}: {error}");
    }
}
