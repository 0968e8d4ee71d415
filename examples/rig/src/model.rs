//! A scripted model. Like a real one it keeps nothing between turns, and answers from the conversation alone.

use belay::{Value, json};
use rig_agent::core::completion::CompletionRequest;
use rig_agent::core::driver::{Exchange, Model, Opening, Transport};
use rig_agent::core::message::{AssistantContent, Message, ToolResultContent, UserContent};
use rig_agent::test_utils::{MockCompletionModel, MockFrame, MockScript, MockTurn};

#[derive(Clone)]
pub struct Script;

pub fn scripted() -> Model<MockScript, Script> {
    Model::new(MockScript::default(), Script)
}

impl Transport<MockScript> for Script {
    fn send(&self, request: CompletionRequest, exchange: Exchange) -> Opening<MockFrame> {
        let turn = next_turn(&tool_results(&request));
        MockCompletionModel::from_turns([turn]).transport.send(request, exchange)
    }
}

fn next_turn(results: &[&Value]) -> MockTurn {
    let call = |id, tool: &str, args| AssistantContent::tool_call(id, tool.try_into().expect("it has a name"), args);
    let archive = |id, count: u64| call(id, "archive", json!({ "letters": Vec::from_iter(1..=count) }));
    match results {
        [] => MockTurn::from_contents([
            call("call-1", "pay", json!({ "to": "landlord", "euros": 900 })),
            call("call-2", "pay", json!({ "to": "plumber", "euros": 40 })),
        ]),
        [rent, repair] if rent["status"] == "done" && repair["status"] == "done" => {
            MockTurn::from_contents([archive("call-3", 8)])
        }
        // The script does not know the cap. It has only the refusal to go by.
        [_, _, refusal] if let Some(most) = at_most(refusal) => {
            println!("model: I was told: {}", refusal["message"]);
            MockTurn::from_contents([archive("call-4", most)])
        }
        [_, _, _, archived] if archived["status"] == "done" => {
            MockTurn::text(format!("Both are paid. I could archive only letters {}.", archived["result"]["moved"]))
        }
        _ => MockTurn::error(format!("the script has no answer to {results:?}")),
    }
}

fn at_most(refusal: &Value) -> Option<u64> {
    refusal["explanation"]["dimensions"][0]["at_most"].as_str()?.parse().ok()
}

fn tool_results(request: &CompletionRequest) -> Vec<&Value> {
    let mut results = Vec::new();
    for message in &request.chat_history {
        let Message::User { content } = message else { continue };
        for part in content {
            if let UserContent::ToolResult(result) = part
                && let [ToolResultContent::Json { value }] = &result.content[..]
            {
                results.push(value);
            }
        }
    }
    results
}
