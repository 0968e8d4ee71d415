//! Who acts, who vouches for them, and the roles and scopes that they hold.
//!
//! A principal's budgets, idempotency keys and sessions are keyed by its name alone. So the name of a principal from an
//! issuer includes that issuer, in a form that no other principal's name can have.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use crate::base::error::{Code, Error};
use crate::base::identity::{self, Identity};

const NAME_BYTES_MAX: usize = 256;
const SUBJECT_CHARS_MAX: usize = 255;
const ISSUER_CHARS_MAX: usize = 2_048;
const GRANTS_MAX: usize = 64;
const GRANT_BYTES_MAX: usize = 128;

/// Separates a subject from its issuer in a name. Neither a subject nor a local name can contain it.
const SEPARATOR: &str = " @ ";

/// Who acts: an agent or a person. The host authenticates it; Belay records it.
///
/// ```
/// let ana = belay_core::Principal::issued("https://id.example.org", "ana")?.with_roles(["support"])?;
/// assert_eq!(ana.name(), "ana @ https://id.example.org");
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Principal {
    name: Arc<str>,
    on_behalf_of: Option<Arc<str>>,
    scope: Option<Arc<str>>,
    roles: Arc<[String]>,
    scopes: Arc<[String]>,
}

impl Principal {
    /// Names a local principal. The ledger shows the name as `initiated_by`, `approved_by` or `by`.
    ///
    /// # Errors
    /// If the name is empty, over 256 bytes, padded with white space, or has a control character or ` @ `.
    pub fn new(name: impl AsRef<str>) -> Result<Self, Error> {
        let name = name.as_ref();
        if name.len() <= NAME_BYTES_MAX && is_one_line(name) && !name.contains(SEPARATOR) {
            return Ok(Self::recorded(name, &[], &[]));
        }
        let rule = format!(
            "1 to {NAME_BYTES_MAX} bytes, with no control characters, no white space at either end and no `{SEPARATOR}`"
        );
        Err(unusable(name, "a principal", &rule))
    }

    /// Names a principal that an issuer vouches for, such as by a token's `iss` and `sub`. Its name is
    /// `subject @ issuer`, so equal subjects of two issuers have nothing in common.
    ///
    /// # Errors
    /// If the subject is not 1 to 255 characters without white space, if the issuer is not 1 to 2,048
    /// without white space at either end, or if one has a control character.
    pub fn issued(issuer: impl AsRef<str>, subject: impl AsRef<str>) -> Result<Self, Error> {
        let issuer = issuer.as_ref();
        let subject = subject.as_ref();
        if issuer.chars().nth(ISSUER_CHARS_MAX).is_some() || !is_one_line(issuer) {
            let rule = format!(
                "1 to {ISSUER_CHARS_MAX} characters, with no control characters and no white space at either end"
            );
            return Err(unusable(issuer, "an issuer", &rule));
        }
        if subject.chars().nth(SUBJECT_CHARS_MAX).is_some()
            || !is_one_line(subject)
            || subject.contains(char::is_whitespace)
        {
            let rule = format!("1 to {SUBJECT_CHARS_MAX} characters, with no control characters and no white space");
            return Err(unusable(subject, "a subject", &rule));
        }
        Ok(Self::recorded(&[subject, SEPARATOR, issuer].concat(), &[], &[]))
    }

    /// Names the person that an agent works for, by their [name](Principal::name). That person may
    /// approve the agent's calls, unless the policy has `approvals: { self_approval: false }`.
    ///
    /// # Errors
    /// If no principal can have that name.
    pub fn on_behalf_of(self, person: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { on_behalf_of: Some(person.as_ref().parse::<Self>()?.name), ..self })
    }

    /// Puts the principal in one scope, such as a tenant. An agent's sessions keep that scope for good, and share no
    /// idempotency key, plan or budget with those of another. An operator sees and acts on that scope alone.
    ///
    /// This has nothing to do with the [scopes of a token](Principal::with_scopes), which say what it may use.
    ///
    /// # Errors
    /// If `scope` is empty, over 256 bytes, padded with white space, or has a control character.
    pub fn in_scope(self, scope: impl AsRef<str>) -> Result<Self, Error> {
        let scope = scope.as_ref();
        if scope.len() > NAME_BYTES_MAX || !is_one_line(scope) {
            let rule =
                format!("1 to {NAME_BYTES_MAX} bytes, with no control characters and no white space at either end");
            return Err(unusable(scope, "a scope", &rule));
        }
        Ok(Self { scope: Some(scope.into()), ..self })
    }

    /// Replaces the roles, which `access` rules and `approvals.roles` ask for.
    ///
    /// # Errors
    /// If there are more than 64, or one is not 1 to 128 of `A-Za-z0-9:._/-` with a letter or digit at each end.
    pub fn with_roles(self, roles: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { roles: grants(roles, "role")?.into(), ..self })
    }

    /// Replaces the scopes, which `access` rules ask for.
    ///
    /// # Errors
    /// As for [`Principal::with_roles`].
    pub fn with_scopes(self, scopes: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Ok(Self { scopes: grants(scopes, "scope")?.into(), ..self })
    }

    /// Returns what the ledger knows the principal by: a local name, or `subject @ issuer`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the name without its issuer.
    pub fn subject(&self) -> &str {
        self.name.split_once(SEPARATOR).map_or(&*self.name, |(subject, _)| subject)
    }

    /// Returns who vouches for the principal, unless it is a local one.
    pub fn issuer(&self) -> Option<&str> {
        self.name.split_once(SEPARATOR).map(|(_, issuer)| issuer)
    }

    /// Returns the scope that [`Principal::in_scope`] has put it in.
    pub fn scope(&self) -> Option<&str> {
        self.scope.as_deref()
    }

    /// Refuses an operator who is confined to a scope. `act` completes "cannot ...", and is about the whole ledger.
    ///
    /// # Errors
    /// `authorization_failed`, if the principal has a scope.
    pub fn check_unconfined(&self, act: &str) -> Result<(), Error> {
        let Some(scope) = self.scope() else { return Ok(()) };
        let message =
            format!("`{}` is confined to the scope `{scope}`, and cannot {act}; ask an operator who is not", self.name);
        Err(Error::new(Code::AuthorizationFailed, message))
    }

    /// Returns the roles, sorted.
    pub fn roles(&self) -> &[String] {
        &self.roles
    }

    /// Returns the scopes, sorted.
    pub fn scopes(&self) -> &[String] {
        &self.scopes
    }

    /// Makes a principal without checking its parts, for those that were checked before, such as the ones in the
    /// ledger.
    pub(crate) fn recorded(name: &str, roles: &[String], scopes: &[String]) -> Self {
        Self { name: name.into(), on_behalf_of: None, scope: None, roles: roles.into(), scopes: scopes.into() }
    }

    /// Returns the name of the person that the agent works for.
    pub(crate) fn person(&self) -> Option<&str> {
        self.on_behalf_of.as_deref()
    }

    /// Makes the agent of a session, with the roles and scopes that it once had.
    pub(crate) fn of_session(identity: &Identity, roles: &[String], scopes: &[String]) -> Self {
        Self {
            on_behalf_of: identity.on_behalf_of.as_deref().map(Into::into),
            scope: identity.scope.as_deref().map(Into::into),
            ..Self::recorded(&identity.initiated_by, roles, scopes)
        }
    }

    pub(crate) fn scoped_name(&self) -> Cow<'_, str> {
        identity::scoped_name(&self.name, self.scope())
    }

    /// Returns this principal as the agent of a session that `name` started in `scope` on behalf of `person`. Returns
    /// `None` if it has another name or scope, or works for someone else. A principal that names no person takes on the
    /// session's.
    pub(crate) fn continuing(self, name: &str, scope: Option<&str>, person: Option<&str>) -> Option<Self> {
        let is_same =
            *self.name == *name && self.scope() == scope && self.person().is_none_or(|own| Some(own) == person);
        is_same.then(|| Self { on_behalf_of: person.map(Into::into), ..self })
    }

    /// Says whether this principal is the one called `agent`. Local names are typed by people, so their case is
    /// ignored. An issuer may have two subjects that differ only in case, so those names must match exactly.
    pub(crate) fn is(&self, agent: &str) -> bool {
        match self.issuer() {
            Some(_) => *self.name == *agent,
            None => self.name.to_lowercase() == agent.to_lowercase(),
        }
    }

    /// Keeps an agent from being its own operator. `act` completes "cannot ...".
    pub(crate) fn check_is_not(&self, agent: &str, act: &str) -> Result<(), Error> {
        if !self.is(agent) {
            return Ok(());
        }
        let message = format!(
            "`{agent}` made this call and cannot {act}; if that is a person's name, give the agent its own (`initiated_by`) and name the person in `on_behalf_of`"
        );
        Err(Error::new(Code::AuthorizationFailed, message))
    }
}

/// Reads a [name](Principal::name) of either form, such as to halt that principal. Never use it on
/// a name that a caller has chosen, who could then claim any issuer.
impl FromStr for Principal {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        name.split_once(SEPARATOR).map_or_else(|| Self::new(name), |(subject, issuer)| Self::issued(issuer, subject))
    }
}

fn is_one_line(text: &str) -> bool {
    !text.is_empty() && text.trim() == text && !text.contains(char::is_control)
}

fn unusable(text: &str, noun: &str, rule: &str) -> Error {
    let shown = &text[..text.floor_char_boundary(NAME_BYTES_MAX)];
    Error::new(Code::InvalidRequest, format!("{shown:?} cannot name {noun}; use {rule}"))
}

/// Checks roles or scopes, and sorts them.
pub(crate) fn grants(values: impl IntoIterator<Item = impl AsRef<str>>, noun: &str) -> Result<Vec<String>, Error> {
    let mut grants = Vec::new();
    for value in values {
        let value = value.as_ref();
        let is_end = |c: char| c.is_ascii_alphanumeric();
        if grants.len() == GRANTS_MAX {
            let message = format!("there are more than {GRANTS_MAX} {noun}s; give fewer");
            return Err(Error::new(Code::InvalidRequest, message));
        }
        let fits = value.len() <= GRANT_BYTES_MAX && value.chars().all(|c| is_end(c) || ":._/-".contains(c));
        if !(fits && value.starts_with(is_end) && value.ends_with(is_end)) {
            let rule = format!("1 to {GRANT_BYTES_MAX} of `A-Za-z0-9:._/-`, with a letter or digit at each end");
            return Err(unusable(value, &format!("a {noun}"), &rule));
        }
        grants.push(value.to_owned());
    }
    grants.sort();
    grants.dedup();
    Ok(grants)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_principal_is_one_unpadded_line() {
        assert_eq!(Principal::new("é".repeat(128)).unwrap().name().len(), 256);
        for name in ["", " ana", "ana\n", "a\u{1b}b", &"a".repeat(257)] {
            assert!(Principal::new(name).is_err(), "{name}");
        }
    }

    #[test]
    fn no_local_name_or_subject_imitates_a_qualified_name() {
        let ana = Principal::issued("a @ b", "ana@").unwrap();
        assert_eq!((ana.subject(), ana.issuer()), ("ana@", Some("a @ b")));
        assert_eq!(ana.name().parse::<Principal>().unwrap(), ana);
        assert!(Principal::new(ana.name()).is_err());
        assert!(Principal::issued("b", "ana@ @ a").is_err());
        assert_eq!(Principal::new("ana@example.org").unwrap().issuer(), None);
    }

    #[test]
    fn issuers_subjects_and_grants_are_bounded() {
        assert!(Principal::issued("é".repeat(2_048), "é".repeat(255)).is_ok());
        let [long_issuer, long_subject] = [2_049, 256].map(|chars| "a".repeat(chars));
        for (issuer, subject) in [("", "a"), ("i", ""), ("i", "a\u{a0}b"), (&*long_issuer, "a"), ("i", &*long_subject)]
        {
            assert!(Principal::issued(issuer, subject).is_err(), "{issuer} {subject}");
        }
        let numbered = |count| grants((0..count).map(|n: u32| n.to_string()), "role");
        assert!(numbered(64).is_ok() && numbered(65).is_err());
        assert!(grants(["crm:read/a.b_c-d", &"a".repeat(128)], "scope").is_ok());
        for role in ["", "-a", "a:", "a b", "é", &"a".repeat(129)] {
            assert!(grants([role], "role").is_err(), "{role}");
        }
    }
}
