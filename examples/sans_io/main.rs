//! Drives `belay-core` with threads and blocking calls, and no async runtime.
//!
//! To port Belay to another runtime, read `driver.rs`, which is the loop, and then `call.rs` and `store.rs`, which do
//! its I/O. This file only uses them: an agent empties a stock count, and a rewind puts it back. Run it with
//! `cargo run --example sans_io`.

mod call;
mod driver;
mod store;

use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use belay_core::{
    Call, CallError, ContractSet, Limits, Machine, Policy, Principal, Reply, Request, Rewind, Rules, Timestamp,
    ToolInfo,
};
use serde_json::{Value, json};

use self::call::Tools;
use self::driver::{Clock, Driver};
use self::store::MemoryStore;

const CONTRACT: &str = r#"
belay_contract: "0.2"
tool: set_stock
reversibility: reversible
effects: [{ type: update, resource: stock, count: 1 }]
capture: { as: before, tool: stock, args: { item: $args.item } }
undo: { tool: set_stock, args: { item: $args.item, units: $state.before.units } }
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let start = json!({ "bolts": 40 });
    let stock = Arc::new(Stock(Mutex::new(start.clone())));
    let driver = Driver::new(Arc::new(MemoryStore::default()), stock.clone(), Arc::new(SystemClock));

    let rules = Rules::new(ContractSet::from_yaml(CONTRACT)?, Policy::default(), Limits::default(), getrandom::u64()?)?;
    let tools = vec![ToolInfo::new("stock").read_only(true), ToolInfo::new("set_stock")];
    rules.check_with_tools(&tools)?;
    let catalog = Arc::new(driver.run(Machine::catalog(tools, rules.limits()))?);
    // Lets searches rely on the ledger's index of activity. Once for each process is enough.
    driver.run(Machine::start_index(rules.limits()))?;

    let session = driver.new_session()?;
    let owner = Arc::new(session.run(Machine::start(rules.clone(), Principal::new("stock-bot")?))?);
    println!("at the start:     {}", stock.counts());

    let call = Call::new("set_stock", json!({ "item": "bolts", "units": 0 }));
    let outcome = session.run(Machine::govern(owner, catalog, call))?;
    println!("after the call:   {}", stock.counts());
    if stock.counts() != json!({ "bolts": 0 }) {
        return Err(format!("the call did not take effect: {outcome}").into());
    }

    let rewind = Machine::rewind(rules.clone(), &Principal::new("ana")?, Rewind::all());
    let report = driver.session(session.id())?.run(rewind)?;
    println!("after the rewind: {}", stock.counts());
    println!("{}", report.summary());
    println!("{}", driver.run(Machine::verify(rules.limits()))?);
    if stock.counts() == start { Ok(()) } else { Err("the stock is not as it was".into()) }
}

/// How many units there are of each item.
struct Stock(Mutex<Value>);

impl Stock {
    fn counts(&self) -> Value {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Tools for Stock {
    fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let args = request.args();
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let units = args["item"].as_str().and_then(|item| counts.get_mut(item));
        let units = units.ok_or_else(|| CallError::rejected("there is no such item"))?;
        if request.tool() == "set_stock" {
            *units = args["units"].clone();
        }
        Ok(json!({ "units": units }).into())
    }
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn sleep(&self, pause: Duration) {
        std::thread::sleep(pause);
    }
}
