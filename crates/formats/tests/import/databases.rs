//! SQLite files and folders of tables.

use std::fs;

use nhop_graph::{Clock, Dataset};

use crate::support::{Files, edges, features, report, reports, types};

fn sqlite(statements: &str) -> Files {
    let files = Files::new::<&str>(&[]);
    let connection = rusqlite::Connection::open(files.path("d.db")).unwrap();
    connection.execute_batch(&format!("PRAGMA foreign_keys = OFF; {statements}")).unwrap();
    files
}

const FILE: &str = "source=d.db";

/// The edges from each row to those that it points at.
fn references(data: &Dataset) -> String {
    Vec::from_iter(edges(data).split(' ').filter(|edge| !edge.contains("rev"))).join(" ")
}

const STAFF: &str = "
    CREATE TABLE office (country TEXT, city TEXT, rent REAL, PRIMARY KEY (country, city));
    CREATE TABLE staff (id INTEGER PRIMARY KEY, boss REFERENCES STAFF, land, town, pay REAL,
        FOREIGN KEY (land, town) REFERENCES office);
    CREATE TABLE unused (id INTEGER PRIMARY KEY, staff REFERENCES staff (id));
    CREATE VIEW rich AS SELECT * FROM staff WHERE pay > 2;
    INSERT INTO office VALUES ('fr', 'paris', 1.5), ('us', 'paris', 2.5);
    INSERT INTO staff VALUES (1, NULL, 'us', 'paris', 3.5), (2, 1, 'fr', 'paris', 2.5),
        (3, '1', 'fr', NULL, 1.5), (4, 9, 'de', 'paris', NULL), (5, 2.0, NULL, NULL, 0.5);";

#[test]
fn composite_self_null_and_dangling_keys_work_or_are_counted() {
    let data = sqlite(STAFF).read(FILE);
    assert_eq!(types(&data), "2 office, 5 staff, 0 unused");
    assert_eq!(
        references(&data),
        "1-staff:land,town:office>us,paris 2-staff:boss:staff>1 2-staff:land,town:office>fr,paris \
         3-staff:boss:staff>1 5-staff:boss:staff>2"
    );
    assert_eq!(edges(&data).split(' ').count(), 10);
    reports(&data, "key staff.boss to staff: 3 edges, 1 null, 1 dangling");
    reports(&data, "key staff.land,town to office: 2 edges, 2 null, 1 dangling");
    reports(&data, "d.db:staff:4: staff has no row `9`");
}

#[test]
fn a_folder_stands_for_its_only_sqlite_file() {
    let files = sqlite(STAFF);
    let [file, folder] =
        [FILE, "source="].map(|source| files.read(&format!("{source} entity=staff label=pay")));
    assert_eq!((edges(&folder), folder.labels().unwrap().labelled().count()), (edges(&file), 4));
}

#[test]
fn a_key_that_is_the_label_gives_no_edge_to_the_answer() {
    let data = sqlite(STAFF).read(&format!("{FILE} entity=Staff label=land"));
    assert!(!edges(&data).contains("office") && edges(&data).contains("boss"));
    assert_eq!(data.labels().unwrap().names(), ["de", "fr", "us"]);
}

#[test]
fn names_stay_text_and_the_file_stays_as_it_is() {
    let files = sqlite(
        r#"CREATE TABLE "a""; DROP TABLE b; --" ("select" INTEGER PRIMARY KEY, "x"" FROM b --" REAL);
        CREATE TABLE b (id INTEGER PRIMARY KEY, "it's" REFERENCES "a""; DROP TABLE b; --");
        INSERT INTO "a""; DROP TABLE b; --" VALUES (7, 1.5), (8, 2.5);
        INSERT INTO b VALUES (1, 8);"#,
    );
    let before = fs::read(files.path("d.db")).unwrap();
    let data = files.read(FILE);
    assert_eq!(types(&data), "2 a\"; DROP TABLE b; --, 1 b");
    assert!(edges(&data).starts_with("1-b:it's:a\"; DROP TABLE b; -->8 "), "{}", edges(&data));
    assert_eq!(features(&data)[..2], [[-1.0], [1.0]]);
    assert!(fs::read(files.path("d.db")).unwrap() == before);
    assert_eq!(fs::read_dir(files.path("")).unwrap().count(), 1);
}

const SHOP: [(&str, &str); 4] = [
    (
        "shop/Customers.csv",
        "id,birthday,signup_date,age\n1,1990-01-01,2024-01-01,31.5\n2,1980-01-01,2024-02-01,44.5\n",
    ),
    (
        "shop/orders.csv",
        "order_id,CustomerID,shipped,created_at,quantity\n1,2,2024-04-09,2024-04-01,1\n2,2,2024-05-09,2024-05-01,2\n",
    ),
    ("shop/order_lines.csv", "order_id,sku\n1,kettle\n2,kettle\n2,toaster\n"),
    ("shop/products.csv.gz", "product_code,price\nkettle,9.5\ntoaster,20.5\n"),
];

fn days(data: &Dataset) -> Vec<Option<i64>> {
    let time = |node| data.history().unwrap().node_time(node);
    let day = |time| (time != Clock::ALWAYS).then(|| time / 86_400_000_000 - 19_723);
    data.graph().nodes().map(time).map(day).collect()
}

#[test]
fn keys_and_times_are_found_by_names_and_values() {
    let data = Files::new(&SHOP).read("source=shop");
    assert_eq!(types(&data), "2 Customers, 3 order_lines, 2 orders, 2 products");
    let names = &data.graph().relation_names()[..data.graph().forward_relations()];
    assert_eq!(
        names,
        ["order_lines:order_id:orders", "order_lines:sku:products", "orders:CustomerID:Customers"]
    );
    let known = [0, 31, 91, 121, 121, 91, 121].map(Some);
    assert_eq!(days(&data), [&known[..], &[None, None]].concat());
    reports(&data, "table products has no time, so every example sees all its 2 rows");
    reports(
        &data,
        "table order_lines has no time, so each of its 3 rows counts from when its row of orders does",
    );
}

#[test]
fn a_sqlite_file_without_declared_keys_reads_as_its_folder_does() {
    let files = sqlite(
        "CREATE TABLE Customers (id, birthday, signup_date, age);
        CREATE TABLE orders (order_id, CustomerID, shipped, created_at, quantity);
        CREATE TABLE order_lines (order_id, sku);
        CREATE TABLE products (product_code, price);
        INSERT INTO Customers VALUES (1, '1990-01-01', '2024-01-01', 31.5), (2, '1980-01-01', '2024-02-01', 44.5);
        INSERT INTO orders VALUES (1, 2, '2024-04-09', '2024-04-01', 1), (2, 2, '2024-05-09', '2024-05-01', 2);
        INSERT INTO order_lines VALUES (1, 'kettle'), (2, 'kettle'), (2, 'toaster');
        INSERT INTO products VALUES ('kettle', 9.5), ('toaster', 20.5);",
    );
    let all = |data: Dataset| (edges(&data), features(&data), days(&data));
    assert_eq!(all(files.read(FILE)), all(Files::new(&SHOP).read("source=shop")));
}

#[test]
fn a_schema_decides_and_its_mistakes_are_named() {
    let with = |orders: &str| {
        let schema = format!(
            r#"{{"tables": {{"Customers": {{"primary_key": "id"}}, "orders": {orders}}}}}"#
        );
        Files::new(&[&SHOP[..], &[("s.json", &schema)]].concat())
    };
    let flags = "source=shop schema=s.json";
    let data =
        with(r#"{"time": "shipped", "foreign_keys": {"quantity": "Customers"}}"#).read(flags);
    assert_eq!(references(&data), "0-orders:quantity:Customers>1 1-orders:quantity:Customers>2");
    assert_eq!(days(&data), [None, None, Some(99), Some(129)]);
    reports(&data, "tables not used, since the schema lacks them: order_lines");
    for (orders, message) in [
        (r#"{"time": "ordered"}"#, "ordered"),
        (r#"{"primary_key": "CustomerID"}"#, "orders.csv:3: repeats the primary key `2`"),
        (r#"{"foreign_keys": {"CustomerID": "clients"}}"#, "points at `clients`"),
        (r#"{"foreign_keys": {"CustomerID,quantity": "Customers"}}"#, "whose key has 1 columns"),
        (r#"{"primary": "order_id"}"#, "unknown field `primary`"),
    ] {
        with(orders).refuses(flags, message);
    }
}

#[test]
fn examples_name_their_unknown_entities_and_bad_times() {
    let with = |rows: &str| {
        let examples = format!("id,date,spent\n1,2024-03-01,1.5\n1,2024-04-01,2.5\n{rows}");
        Files::new(&[&SHOP[..], &[("x.csv", &examples)]].concat())
    };
    let flags = "source=shop examples=x.csv entity=customers label=spent";
    let data = with("7,2024-05-01,0.5\n").read(flags);
    assert_eq!(data.history().unwrap().example_count(), 3);
    reports(&data, "x.csv:4: `Customers` has no row `7`");
    reports(&data, "without features or a past");
    assert!(!report(&with("").read(flags)).contains("has no row"));
    with("2,someday,0.5\n").refuses(flags, "x.csv:4");
    with("2,1700000000,0.5\n").refuses(flags, "cannot be put in order");
    with("").refuses("source=shop examples=x.csv entity=clients label=spent", "one of Customers");
}

#[test]
fn an_example_that_trains_cannot_be_held_out() {
    let with = |test: &str| {
        let [train, valid, test] =
            ["1,2024-03-01,1.5\n7,2024-03-01,2.5\n", "1,2024-04-01,0.5\n", test]
                .map(|rows| format!("id,date,spent\n{rows}"));
        Files::new(&[&SHOP[..], &[("a.csv", &train), ("b.csv", &valid), ("c.csv", &test)]].concat())
    };
    let flags = "source=shop examples=a.csv,b.csv,c.csv entity=customers label=spent";
    with("2,2024-05-01,1.5\n1,2024-03-01,1.5\n")
        .refuses(flags, "1 held-out examples have the entity and the time of one that trains");
    let others = with("2,2024-03-01,1.5\n8,2024-03-01,1.5\n").read(flags);
    assert_eq!(others.splits().nodes(nhop_graph::Split::Test).len(), 2);
}

#[test]
fn an_empty_table_needs_no_time() {
    let data = sqlite(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, created_at);
        CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id REFERENCES orders);
        INSERT INTO orders VALUES (1, '2024-04-01'), (2, '2024-05-01');",
    )
    .read(FILE);
    assert_eq!(types(&data), "2 orders, 0 refunds");
    assert!(!report(&data).contains("has no time"));
}

#[test]
fn a_row_without_a_time_is_seen_by_no_example() {
    let orders = "order_id,customer_id,created_at\n1,2,2024-04-01\n2,2,\n3,1,2024-04-02\n";
    let data = Files::new(&[SHOP[0], ("shop/orders.csv", orders)]).read("source=shop");
    assert_eq!(days(&data)[3], Some(Clock::NEVER / 86_400_000_000 - 19_723));
    reports(&data, "orders.csv:3: has no time");
}

#[test]
fn small_numbers_are_times_only_where_there_are_no_dates() {
    let laps = ("shop/laps.csv", "id,customer_id,time\n1,2,71\n2,1,68\n");
    let plain = ("shop/customers.csv", "id,age\n1,31.5\n2,44.5\n");
    let spans = [plain, SHOP[0]].map(|customers| {
        Files::new(&[customers, laps]).read("source=shop").history().unwrap().span().unwrap()
    });
    assert_eq!(spans, [[68, 71], [1_704_067_200_000_000, 1_706_745_600_000_000]]);
}

#[test]
fn a_flag_names_a_tables_time_in_any_case_and_wins_over_the_schema() {
    let schema =
        r#"{"tables": {"Customers": {"primary_key": "id"}, "orders": {"time": "created_at"}}}"#;
    let examples = "id,date,spent\n1,2024-03-01,1.5\n1,2024-04-01,2.5\n";
    let files = Files::new(&[&SHOP[..], &[("s.json", schema), ("x.csv", examples)]].concat());
    for flags in ["", "schema=s.json"] {
        let flags = format!("source=shop examples=x.csv entity=customers label=spent {flags}");
        let days = days(&files.read(&format!("{flags} time=ORDERS.shipped")));
        assert!(days.contains(&Some(129)) && !days.contains(&Some(121)), "{days:?}");
        files.refuses(&format!("{flags} time=orders.shiped"), "`orders.shiped` for --time");
    }
}

#[test]
fn times_in_different_units_are_warned_of() {
    let with = |joined: &str, asked: &str| {
        let files = Files::new(&[
            (
                "shop/customers.csv",
                format!("id,created\n1,1700000000{joined}\n2,1700000500{joined}\n"),
            ),
            ("shop/orders.csv", "id,customer_id,created\n1,2,1700001000\n2,1,1700009000\n".into()),
            ("x.csv", format!("id,time,y\n1,1700002000{asked},1.5\n2,1700008000{asked},2.5\n")),
        ]);
        report(&files.read("source=shop examples=x.csv entity=customers label=y"))
    };
    assert!(!with("", "").contains("units"));
    assert!(with("000", "").contains("the times of customers are over 100 times those of orders"));
    assert!(with("", "000").contains("x.csv:2: its time, like that of every example, is far"));
}

#[test]
fn a_damaged_database_never_panics() {
    assert!(sqlite(STAFF).damage("d.db", FILE, 150) > 30);
    Files::new(&SHOP).damage("shop/orders.csv", "source=shop", 150);
    sqlite("CREATE TABLE empty (id)").refuses(FILE, "has no table with rows");
}
