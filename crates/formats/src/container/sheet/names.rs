//! The names that programs and people give to columns. Headers are found by them, and roles.

const SOURCES: [&str; 7] = ["src", "source", "from", "id1", "node1", "head", "subject"];
const DESTINATIONS: [&str; 9] =
    ["dst", "dest", "destination", "target", "to", "id2", "node2", "tail", "object"];

/// `name` without the type that Neo4j and RecBole put after it, as in `age:int`.
pub fn untyped(name: &str) -> &str {
    const TYPES: [&str; 13] = [
        "int",
        "long",
        "float",
        "double",
        "boolean",
        "byte",
        "short",
        "char",
        "string",
        "date",
        "datetime",
        "localdatetime",
        "token",
    ];
    let is_type = |kind: &str| {
        TYPES
            .contains(&kind.trim_end_matches("[]").trim_end_matches("_seq").to_lowercase().as_str())
    };
    name.rsplit_once(':').filter(|(_, kind)| is_type(kind)).map_or(name, |(name, _)| name)
}

/// Whether `name` has Neo4j's `keyword`, as `:START_ID(Person)` has; and then its id space, or nothing.
pub fn neo4j<'a>(name: &'a str, keyword: &str) -> Option<&'a str> {
    let field = name.split('{').next()?.rsplit_once(':')?.1;
    let (word, space) = field.split_once('(').unwrap_or((field, ""));
    word.eq_ignore_ascii_case(keyword).then(|| space.trim_end_matches(')'))
}

/// `name` without its type, case, marks and spaces, so that `Node ID` and `#node_id` are the same.
pub fn simplified(name: &str) -> String {
    untyped(name).chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The words and numbers of `name` in lower case: `tx`, `id` and `1` for `txId1`.
pub fn words(name: &str) -> Vec<String> {
    let (mut words, mut last) = (Vec::<String>::new(), ' ');
    for letter in untyped(name).chars() {
        let goes_on = last.is_alphanumeric()
            && last.is_numeric() == letter.is_numeric()
            && !(last.is_lowercase() && letter.is_uppercase());
        match words.last_mut() {
            _ if !letter.is_alphanumeric() => {}
            Some(word) if goes_on => word.extend(letter.to_lowercase()),
            _ => words.push(letter.to_lowercase().collect()),
        }
        last = letter;
    }
    words
}

pub fn has_word(name: &str, any: &[&str]) -> bool {
    words(name).iter().any(|word| any.contains(&word.as_str()))
}

fn is_one_of(name: &str, stems: &[&str]) -> bool {
    let (name, suffixes) = (simplified(name), ["", "id", "node", "nodeid"]);
    stems.iter().any(|stem| name.strip_prefix(stem).is_some_and(|rest| suffixes.contains(&rest)))
}

pub fn is_source_name(name: &str) -> bool {
    is_one_of(name, &SOURCES)
        || neo4j(name, "START_ID").is_some()
        || ["_start", "~from"].contains(&name)
}

pub fn is_destination_name(name: &str) -> bool {
    is_one_of(name, &DESTINATIONS)
        || neo4j(name, "END_ID").is_some()
        || ["_end", "~to"].contains(&name)
}

pub fn is_relation_name(name: &str) -> bool {
    ["relation", "rel", "predicate", "edgetype", "etype", "relationid", "relationtype"]
        .contains(&&*simplified(name))
}

pub fn is_id_name(name: &str) -> bool {
    is_one_of(name, &["id", "node", "vertex"]) || neo4j(name, "ID").is_some()
}

/// Whether `name` is what pandas, Dask, R or Excel call a column of row numbers that has no name.
pub fn is_index_name(name: &str) -> bool {
    ["", "__null_dask_index__", "...1"].contains(&name)
        || name.starts_with("Unnamed: 0")
        || name.starts_with("__index_level_")
}

/// Whether `name` is what a column is called that only counts the rows.
pub fn is_counter_name(name: &str) -> bool {
    ["", "index", "idx", "level0", "row", "rowid", "rownr", "rownum", "rownumber", "rowindex"]
        .contains(&&*simplified(name))
}

pub fn is_time_name(name: &str) -> bool {
    words(name).last().is_some_and(|word| {
        ["ts", "time", "timestamp", "date", "datetime", "at"].contains(&word.as_str())
    })
}

/// What one row of the table `name` is, if that is a regular English plural.
pub fn singular(name: &str) -> String {
    let name = name.to_lowercase();
    let endings = [
        ("ies", "y"),
        ("sses", "ss"),
        ("xes", "x"),
        ("ches", "ch"),
        ("shes", "sh"),
        ("tuses", "tus"),
        ("ss", "ss"),
        ("s", ""),
    ];
    let is_plain = name.ends_with("movies") || name.ends_with("cookies");
    let stem = |(plural, singular): (&str, &str)| {
        Some(format!("{}{singular}", name.strip_suffix(plural)?))
    };
    endings.into_iter().skip(is_plain.into()).find_map(stem).unwrap_or(name)
}

pub fn is_weight_name(name: &str) -> bool {
    ["weight", "rating", "score", "count", "amount"].contains(&&*simplified(name))
}

/// What the ids in the column `name` are of: `user` for `userId`.
pub fn thing(name: &str) -> String {
    let mut words = words(name);
    words.retain(|word| !["id", "idx", "index", "key", "name"].contains(&word.as_str()));
    let thing = words.join("_");
    thing.strip_suffix("id").filter(|rest| is_actor(rest) || is_item(rest)).unwrap_or(&thing).into()
}

fn is_actor(thing: &str) -> bool {
    [
        "user", "customer", "client", "member", "reviewer", "buyer", "visitor", "session",
        "student", "patient",
    ]
    .contains(&thing)
}

fn is_item(thing: &str) -> bool {
    [
        "item", "movie", "film", "product", "asin", "book", "isbn", "artist", "song", "track",
        "article", "video", "game", "business", "merchant", "course",
    ]
    .contains(&thing)
}

/// How the names of two columns belong together.
#[derive(Clone, Copy, PartialEq)]
pub enum Pair {
    /// The first is the source, as in `from_account` and `to_account`.
    Directed,
    /// They are two of a kind, as `txId1` and `txId2` are.
    Alike,
    /// They are parts that nodes play, as `follower` and `followee` are, and say nothing of the edges' direction.
    Roles,
    /// The first is a user, and the second an item.
    UserItem,
}

pub fn pair(first: &str, second: &str) -> Option<Pair> {
    const DIRECTED: [[&str; 2]; 11] = [
        ["src", "dst"],
        ["src", "dest"],
        ["source", "target"],
        ["source", "destination"],
        ["from", "to"],
        ["start", "end"],
        ["head", "tail"],
        ["h", "t"],
        ["orig", "dest"],
        ["sender", "receiver"],
        ["sender", "recipient"],
    ];
    const ALIKE: [[&str; 2]; 7] =
        [["1", "2"], ["0", "1"], ["a", "b"], ["x", "y"], ["u", "v"], ["u", "i"], ["i", "j"]];
    const ROLES: [[&str; 2]; 7] = [
        ["left", "right"],
        ["follower", "followee"],
        ["follower", "followed"],
        ["caller", "callee"],
        ["parent", "child"],
        ["citing", "cited"],
        ["user", "friend"],
    ];
    if is_actor(&thing(first)) && is_item(&thing(second)) {
        return Some(Pair::UserItem);
    }
    let (first, second) = (words(first), words(second));
    let mut differences =
        first.iter().zip(&second).filter(|(a, b)| a != b).map(|(a, b)| [a.as_str(), b.as_str()]);
    let only = differences
        .next()
        .filter(|_| first.len() == second.len() && differences.next().is_none())?;
    DIRECTED
        .contains(&only)
        .then_some(Pair::Directed)
        .or(ALIKE.contains(&only).then_some(Pair::Alike))
        .or(ROLES.contains(&only).then_some(Pair::Roles))
}

/// Whether the two columns hold the ids of different things, going by their names.
pub fn are_different_things(first: &str, second: &str) -> bool {
    let things = [first, second].map(thing);
    let is_role = |thing: &String| {
        ["friend", "follow", "parent", "child", "manager", "neighbo", "other", "ref", "send", "rec"]
            .iter()
            .any(|role| thing.contains(role))
    };
    match pair(first, second).or(pair(second, first)) {
        Some(pair) => pair == Pair::UserItem,
        None => {
            [first, second].iter().all(|name| {
                has_word(name, &["id"]) && !is_source_name(name) && !is_destination_name(name)
            }) && !things.iter().any(is_role)
                && !things[0].contains(&things[1])
                && !things[1].contains(&things[0])
        }
    }
}
