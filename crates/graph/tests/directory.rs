//! The data set directory: round trips, damage and replacement.

use std::fs;
use std::path::{Path, PathBuf};

use nhop_graph::{Communities, Dataset, GraphError, Key, Split};
use tempfile::TempDir;

const FILES: [&str; 8] = [
    "dataset.json",
    "offsets.npy",
    "sources.npy",
    "features.npy",
    "labels.npy",
    "train.npy",
    "valid.npy",
    "test.npy",
];

fn saved() -> (Dataset, TempDir, PathBuf) {
    let data = Communities::new(40).features(3).generate(1).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    data.save(&path).unwrap();
    (data, folder, path)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn replace_in_manifest(path: &Path, from: &str, to: &str) {
    edit(&path.join("dataset.json"), |bytes| {
        let text = String::from_utf8(bytes.clone()).unwrap();
        assert!(text.contains(from));
        *bytes = text.replace(from, to).into();
    });
}

fn problem(path: &Path) -> Option<String> {
    Dataset::open(path)
        .and_then(|data| data.graph().validate())
        .err()
        .map(|error| error.to_string())
}

#[test]
fn saved_and_shared_data_sets_come_back_whole() {
    let (mut data, _folder, path) = saved();
    for copy in [Dataset::open(&path).unwrap(), data.share().unwrap().attach().unwrap()] {
        assert_eq!(**copy.graph().offsets(), **data.graph().offsets());
        assert_eq!(**copy.graph().sources(), **data.graph().sources());
        assert_eq!(
            **copy.features().unwrap().values().unwrap(),
            **data.features().unwrap().values().unwrap()
        );
        for node in data.graph().nodes() {
            assert_eq!(copy.labels().unwrap().row(node), data.labels().unwrap().row(node));
        }
        for split in Split::ALL {
            assert_eq!(**copy.splits().nodes(split), **data.splits().nodes(split));
        }
    }
}

#[test]
fn a_truncated_or_missing_file_is_named() {
    for file in FILES {
        let (_, _folder, path) = saved();
        for keep in [fs::metadata(path.join(file)).unwrap().len() as usize - 1, 20, 0] {
            edit(&path.join(file), |bytes| bytes.truncate(keep));
            assert!(problem(&path).unwrap().contains(file), "{file} cut to {keep}");
        }
        fs::remove_file(path.join(file)).unwrap();
        assert!(problem(&path).unwrap().contains(file));
    }
}

#[test]
fn an_id_out_of_range_names_its_file() {
    for file in ["offsets.npy", "sources.npy", "train.npy", "labels.npy"] {
        let (_, _folder, path) = saved();
        edit(&path.join(file), |bytes| {
            bytes.iter_mut().rev().skip(16).take(4).for_each(|b| *b = 0x4f)
        });
        let message = problem(&path).unwrap();
        assert!(message.contains(file), "{message}");
    }
}

#[test]
fn random_damage_never_panics() {
    let (_, _folder, path) = saved();
    let mut refused = 0;
    for case in 0..600 {
        let key = Key::new(case);
        let file = path.join(FILES[key.at(0).below(8) as usize]);
        let original = fs::read(&file).unwrap();
        let at = key.at(1).below(original.len() as u64) as usize;
        edit(&file, |bytes| bytes[at] = key.at(2).bits() as u8);
        refused += usize::from(problem(&path).is_some());
        fs::write(&file, original).unwrap();
    }
    assert!(refused > 300, "only {refused} were refused");
}

#[test]
fn unknown_keys_are_ignored_unless_required() {
    let (_, _folder, path) = saved();
    replace_in_manifest(&path, r#""version": 1"#, r#""version": 1, "colours": {"count": 2}"#);
    assert_eq!(problem(&path), None);
    replace_in_manifest(&path, r#""requires": []"#, r#""requires": ["colours"]"#);
    assert!(problem(&path).unwrap().contains("needs colours"));
    replace_in_manifest(&path, r#""version": 1"#, r#""version": 2"#);
    assert!(problem(&path).unwrap().contains("format version 2"));
}

#[test]
fn only_a_data_set_is_replaced_and_only_on_request() {
    let (_, folder, path) = saved();
    let other = Communities::new(50).generate(2).unwrap();
    assert!(matches!(other.save(&path), Err(GraphError::Exists { .. })));
    assert!(matches!(other.save_over(folder.path()), Err(GraphError::Exists { .. })));
    other.save_over(&path).unwrap();
    assert_eq!(Dataset::open(&path).unwrap().graph().node_count(), 50);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
