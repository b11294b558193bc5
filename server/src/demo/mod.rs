//! `lakewire demo`: makes two small tables and searches them, as an ordinary client of its own server.

mod catalogue;

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use self::catalogue::{THEMES, embed, products};
use crate::Fallible;
use crate::password::Password;
use crate::server::Server;

/// The stored password cannot be read back, and is not ours to replace, so the demo logs in under a name of its own.
const LOGIN: &str = "demo";

const WISHES: [&str; 3] = ["hot coffee when camping", "music in the rain", "stay warm in winter"];

pub fn run(server: &Server) -> Fallible {
    let password = server.service.logins.add_alias(LOGIN);
    let toured = server.runtime.block_on(tour(server, &password));
    match server.password {
        // Shown even after a failure, or it would be lost.
        Password::Made(_) => server.show_how_to_connect(),
        _ if toured.is_err() => {}
        Password::Given | Password::Stored => say!(
            "\nThe user postgres keeps its password. Until this demo stops, you can also connect with:\n\n    {}\n",
            server.psql_line(&format!("{LOGIN}:{password}"))
        ),
    }
    toured.map_err(|error| {
        let reason = error.as_db_error().map_or_else(|| error.to_string(), ToString::to_string);
        format!("the demo failed: {reason}")
    })?;
    say!("Still serving; Ctrl-C stops it.");
    Ok(())
}

async fn tour(server: &Server, password: &str) -> Result<(), tokio_postgres::Error> {
    let mut config = tokio_postgres::Config::new();
    config.hostaddr(server.address.ip()).port(server.address.port());
    let (client, connection) = config.user(LOGIN).password(password).dbname(&server.database).connect(NoTls).await?;
    tokio::spawn(connection);
    make_tables(&client).await?;
    search(&client).await
}

async fn make_tables(client: &Client) -> Result<(), tokio_postgres::Error> {
    let dimension = THEMES.len();
    client.batch_execute("CREATE SCHEMA IF NOT EXISTS demo").await?;
    let create = format!(
        "CREATE TABLE IF NOT EXISTS demo.products (
    id int, name text, description text, price numeric(6,2), category text, embedding VECTOR({dimension})
) USING hudi PARTITIONED BY (category) TBLPROPERTIES (primaryKey = 'id')"
    );
    show(client, "A Hudi table with a vector column. An earlier run's tables are used as they are.", &create).await?;

    let rows = products().zip(1..).map(|(product, id)| {
        let (name, description, price, category) = (product.name, product.description, product.price, product.category);
        format!("({id}, '{name}', '{description}', {price}, '{category}', '{}')", embed(description))
    });
    fill(client, "demo.products", &Vec::from_iter(rows)).await?;
    let create =
        format!("CREATE TABLE IF NOT EXISTS demo.wishes (wish text, embedding VECTOR({dimension})) USING hudi");
    client.batch_execute(&create).await?;
    fill(client, "demo.wishes", &WISHES.map(|wish| format!("('{wish}', '{}')", embed(wish)))).await?;

    let about = format!(
        "{} invented products. No model made their vectors: each element counts the description's words\n\
         -- from a fixed list for one theme ({}).\n\
         -- With real data you would store an embedding model's output here.",
        products().count(),
        THEMES.map(|(theme, _)| theme).join(", ")
    );
    show(client, &about, "SELECT name, description, embedding FROM demo.products ORDER BY id LIMIT 3").await
}

/// Leaves a table that has rows alone.
async fn fill(client: &Client, table: &str, rows: &[String]) -> Result<(), tokio_postgres::Error> {
    if client.query(&format!("SELECT 1 FROM {table} LIMIT 1"), &[]).await?.is_empty() {
        client.batch_execute(&format!("INSERT INTO {table} VALUES {}", rows.join(", "))).await?;
    }
    Ok(())
}

async fn search(client: &Client) -> Result<(), tokio_postgres::Error> {
    const COLUMNS: &str = "name, category, price, round(_hudi_distance::numeric, 3) AS distance";
    let (wish, query) = (WISHES[0], embed(WISHES[0]));
    let plain = format!("SELECT {COLUMNS}\nFROM hudi_vector_search('demo.products', 'embedding', '{query}', 3)");
    let filtered = format!(
        "SELECT {COLUMNS}
FROM hudi_vector_search('demo.products', 'embedding', '{query}', 3,
    'cosine', 'brute_force', 'category = ''kitchen'' AND price < 100')"
    );
    let similar = format!(
        "SELECT {COLUMNS}
FROM hudi_vector_search('demo.products', 'embedding',
    (SELECT embedding FROM demo.products WHERE id = 2), 3, 'cosine', 'brute_force', 'id <> 2')"
    );
    let batch = format!(
        "SELECT wish, {COLUMNS}
FROM hudi_vector_search_batch('demo.products', 'embedding', 'demo.wishes', 'embedding', 2)
ORDER BY wish, distance"
    );
    show(client, &format!("The three products nearest to \"{wish}\", whose vector is made the same way."), &plain)
        .await?;
    show(client, "The same among cheaper kitchen products. The filter applies before the ranking.", &filtered).await?;
    show(client, "More like product 2, the rain shell: the query vector comes from a subquery.", &similar).await?;
    show(client, "One search for each row of another table.", &batch).await?;
    show(client, "What the filtered search had to read.", &format!("EXPLAIN ANALYZE {filtered}")).await
}

/// Prints a statement, runs it, and prints its rows.
async fn show(client: &Client, comment: &str, sql: &str) -> Result<(), tokio_postgres::Error> {
    say!("\n-- {comment}\n{sql};");
    let mut table: Vec<Vec<String>> = Vec::new();
    for message in client.simple_query(sql).await? {
        match message {
            SimpleQueryMessage::RowDescription(columns) => {
                table.push(columns.iter().map(|column| column.name().into()).collect());
            }
            SimpleQueryMessage::Row(row) => {
                table.push((0..row.len()).map(|column| row.get(column).unwrap_or_default().into()).collect());
            }
            _ => {}
        }
    }
    if let Some((header, rows)) = table.split_first() {
        let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths = Vec::from_iter((0..header.len()).map(width));
        let line = |row: &[String]| {
            Vec::from_iter(row.iter().zip(&widths).map(|(text, &width)| format!("{text:width$}"))).join(" | ")
        };
        let rule = Vec::from_iter(widths.iter().map(|&width| "-".repeat(width.min(100)))).join("-+-");
        say!("\n {}\n-{rule}-", line(header).trim_end());
        rows.iter().for_each(|row| say!(" {}", line(row).trim_end()));
    }
    Ok(())
}
