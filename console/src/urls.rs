//! The console's addresses. Names and ids go in the query, where a browser leaves `..` and `/` alone.

#[derive(Clone)]
pub struct Urls {
    /// Where the console is mounted, with no `/` at the end.
    pub base: String,
}

impl Urls {
    /// Parameters with no value are left out.
    pub fn to(&self, page: &str, parameters: &[(&str, &str)]) -> String {
        let given = parameters.iter().filter(|(_, value)| !value.is_empty());
        let mut query = form_urlencoded::Serializer::new(String::new());
        match query.extend_pairs(given).finish() {
            query if query.is_empty() => format!("{}/{page}", self.base),
            query => format!("{}/{page}?{query}", self.base),
        }
    }

    pub fn workflow(&self, workflow: &str) -> String {
        self.to("workflow", &[("workflow", workflow)])
    }

    pub fn state(&self, workflow: &str, state: &str) -> String {
        self.to("documents", &[("workflow", workflow), ("state", state)])
    }

    pub fn document(&self, workflow: &str, id: &str) -> String {
        self.to("document", &[("workflow", workflow), ("id", id)])
    }

    /// The confirmation for moving a timer that is now due at `due`.
    pub fn move_timer(
        &self,
        workflow: &str,
        id: &str,
        timer: &str,
        due: onceflow::Time,
        back: &str,
    ) -> String {
        let parameters = [
            ("kind", "move_timer"),
            ("timer", timer),
            ("due", &due.to_rfc3339()),
            ("back", back),
        ];
        self.act(workflow, id, &parameters)
    }

    /// The page that confirms an action. The action's id is part of the address, so going back to
    /// that page or opening it twice cannot make a second action of it.
    pub fn act(&self, workflow: &str, id: &str, parameters: &[(&str, &str)]) -> String {
        let request = uuid::Uuid::new_v4().simple().to_string();
        let common = [("workflow", workflow), ("id", id), ("request", &request)];
        self.to("act", &[&common, parameters].concat())
    }
}
