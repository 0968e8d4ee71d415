//! The application that the agent works on: a customer database and a folder. It knows nothing of
//! undo; the contracts say how its tools take each other back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use belay::{CallError, Tools, Value, json};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePool};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Id, name, and the year in which they were last seen.
type Customer = (i64, String, i64);

#[derive(Clone)]
pub(crate) struct World {
    database: SqlitePool,
    pub(crate) folder: PathBuf,
}

/// Every row and every byte.
#[derive(PartialEq)]
pub(crate) struct Contents {
    pub(crate) customers: Vec<Customer>,
    pub(crate) files: BTreeMap<String, Vec<u8>>,
}

#[derive(Deserialize)]
struct Stale {
    before_year: i64,
}

#[derive(Deserialize, Serialize)]
struct Customers {
    customers: Vec<Customer>,
}

#[derive(Deserialize)]
struct Write {
    path: String,
    text: String,
}

impl World {
    pub(crate) async fn create(home: &Path) -> Result<Self> {
        let database =
            SqlitePool::connect_with(SqliteConnectOptions::new().filename(home.join("crm.db")).create_if_missing(true))
                .await?;
        sqlx::raw_sql(
            "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, last_seen INTEGER NOT NULL);
             WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 120)
             INSERT INTO customers SELECT id, 'Customer ' || id, 2015 + id % 10 FROM ids",
        )
        .execute(&database)
        .await?;
        let folder = home.join("documents");
        fs::create_dir(&folder)?;
        fs::write(folder.join("prices.csv"), "item,price\r\nrope,89.90\r\n")?;
        fs::write(folder.join("logo.bin"), (0..=u8::MAX).cycle().take(20_000).collect::<Vec<_>>())?;
        Ok(Self { database, folder })
    }

    pub(crate) async fn contents(&self) -> Result<Contents> {
        let customers = sqlx::query_as("SELECT * FROM customers ORDER BY id").fetch_all(&self.database).await?;
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            files.insert(entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?);
        }
        Ok(Contents { customers, files })
    }

    pub(crate) fn tools(&self) -> Tools {
        let [find, delete, restore, wipe, write] = std::array::from_fn(|_| self.clone());
        Tools::new()
            .read("crm.find_stale", move |args| find.clone().find_stale(args))
            .mutation("crm.delete_stale", move |args| delete.clone().delete_stale(args))
            .mutation("crm.restore", move |args| restore.clone().restore(args))
            .mutation("crm.wipe", move |_: Value| wipe.clone().delete_stale(Stale { before_year: i64::MAX }))
            .mutation("files.write", move |args| write.clone().write(args))
    }

    async fn find_stale(self, args: Stale) -> std::result::Result<Customers, CallError> {
        let query = sqlx::query_as("SELECT * FROM customers WHERE last_seen < ? ORDER BY id").bind(args.before_year);
        Ok(Customers { customers: query.fetch_all(&self.database).await.map_err(CallError::lost)? })
    }

    async fn delete_stale(self, args: Stale) -> std::result::Result<Value, CallError> {
        let query = sqlx::query("DELETE FROM customers WHERE last_seen < ?").bind(args.before_year);
        Ok(json!({ "deleted": query.execute(&self.database).await.map_err(CallError::lost)?.rows_affected() }))
    }

    async fn restore(self, args: Customers) -> std::result::Result<(), CallError> {
        // Until the commit, a failure rolls back and so is known to have changed nothing.
        let mut transaction = self.database.begin().await.map_err(CallError::not_sent)?;
        for (id, name, last_seen) in args.customers {
            let query = sqlx::query("INSERT INTO customers VALUES (?, ?, ?)").bind(id).bind(name).bind(last_seen);
            query.execute(&mut *transaction).await.map_err(CallError::rejected)?;
        }
        transaction.commit().await.map_err(CallError::lost)
    }

    async fn write(self, args: Write) -> std::result::Result<Value, CallError> {
        fs::write(self.folder.join(&args.path), &args.text).map_err(CallError::lost)?;
        Ok(json!({ "written": args.path }))
    }
}
