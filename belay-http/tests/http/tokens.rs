//! Tokens and key files. The asymmetric keys come from another library than the one that checks them.

use std::fs;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use belay::{Principal, Value, json};
use belay_http::{Auth, AuthBuilder};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use tempfile::NamedTempFile;

struct Issuer {
    kid: &'static str,
    algorithm: Algorithm,
    key: EncodingKey,
    public_pem: String,
}

impl Issuer {
    fn new(kid: &'static str, algorithm: Algorithm) -> Self {
        let is_ed = algorithm == Algorithm::EdDSA;
        let pair =
            rcgen::KeyPair::generate_for(if is_ed { &rcgen::PKCS_ED25519 } else { &rcgen::PKCS_ECDSA_P256_SHA256 });
        let pair = pair.unwrap();
        let key = if is_ed {
            EncodingKey::from_ed_der(&pair.serialize_der())
        } else {
            EncodingKey::from_ec_der(&pair.serialize_der())
        };
        Self { kid, algorithm, key, public_pem: pair.public_key_pem() }
    }

    fn secret(kid: &'static str, secret: &[u8]) -> Self {
        Self {
            kid,
            algorithm: Algorithm::HS256,
            key: EncodingKey::from_secret(secret).unwrap(),
            public_pem: String::new(),
        }
    }

    fn jwk(&self) -> Value {
        let jwk = match jsonwebtoken::DecodingKey::from_ed_pem(self.public_pem.as_bytes()) {
            Ok(public) => Jwk::from_decoding_key(&public, None),
            Err(_) => Jwk::from_encoding_key(&self.key, self.algorithm),
        };
        let mut jwk = json!(jwk.unwrap());
        jwk["kid"] = self.kid.into();
        jwk
    }

    /// Null takes a claim out.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "iss": "id", "aud": "belay", "sub": "ana", "iat": at(-10), "exp": at(600) });
        let claims = claims.as_object_mut().unwrap();
        claims.extend(changes.as_object().unwrap().clone());
        claims.retain(|_, claim| !claim.is_null());
        let header =
            Header { kid: Some(self.kid.into()).filter(|_| !self.kid.is_empty()), ..Header::new(self.algorithm) };
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

fn at(seconds: i64) -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds
}

fn trusting(text: impl AsRef<[u8]>) -> (NamedTempFile, AuthBuilder) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let builder = Auth::builder("id", "belay", file.path());
    (file, builder)
}

fn set(keys: &[Value]) -> String {
    format!("{:#}", json!({ "keys": keys }))
}

fn who(auth: &Auth, values: &[String]) -> Result<Principal, belay::Error> {
    let headers = values.iter().map(|value| (axum::http::header::AUTHORIZATION, value.parse().unwrap()));
    auth.authenticate(&headers.collect::<HeaderMap>())
}

fn accepts(auth: &Auth, token: String) -> bool {
    who(auth, &[format!("Bearer {token}")]).is_ok()
}

#[test]
fn a_token_gives_its_principal_and_every_flaw_gets_one_answer() {
    let issuer = Issuer::new("k", Algorithm::EdDSA);
    let (_file, builder) = trusting(set(&[issuer.jwk()]));
    let auth = builder.build().unwrap();
    let sound =
        issuer.token(json!({ "roles": ["b", "a"], "scope": "x:r  y", "aud": ["other", "belay"], "nbf": at(-1) }));
    let ana = Principal::issued("id", "ana").unwrap().with_roles(["a", "b"]).unwrap().with_scopes(["x:r", "y"]);
    assert_eq!(who(&auth, &[format!("bEARER {sound}")]), ana);

    let mut flawed: Vec<_> =
        ["iss", "aud", "sub", "exp", "iat"].map(|claim| issuer.token(json!({ claim: null }))).into();
    let claims = [
        json!({ "iss": "ID" }),
        json!({ "iss": ["id"] }),
        json!({ "aud": "other" }),
        json!({ "aud": [] }),
        json!({ "sub": "ana @ x" }),
        json!({ "exp": at(0) }),
        json!({ "exp": at(600).to_string() }),
        json!({ "exp": at(86_400) }),
        json!({ "iat": at(60) }),
        json!({ "nbf": at(60) }),
        json!({ "nbf": "0" }),
        json!({ "roles": "operator" }),
        json!({ "roles": ["a b"] }),
        json!({ "scope": ["a"] }),
        json!({ "padding": "x".repeat(8_192) }),
    ];
    flawed.extend(claims.map(|changes| issuer.token(changes)));
    let strangers = [
        Issuer::new("k", Algorithm::EdDSA),
        Issuer::new("k", Algorithm::ES256),
        Issuer::secret("k", issuer.public_pem.as_bytes()),
        Issuer { kid: "other", key: issuer.key.clone(), public_pem: String::new(), ..issuer },
        Issuer { kid: "", key: issuer.key.clone(), public_pem: String::new(), ..issuer },
    ];
    flawed.extend(strangers.map(|stranger| stranger.token(json!({}))));
    // {"alg":"none","kid":"k"}
    flawed.push(format!("eyJhbGciOiJub25lIiwia2lkIjoiayJ9.{}.", sound.split('.').nth(1).unwrap()));
    let mut headers: Vec<_> = flawed.iter().map(|token| vec![format!("Bearer {token}")]).collect();
    headers.extend([format!("Bearer  {sound}"), format!("Basic {sound}"), sound.clone()].map(|value| vec![value]));
    headers.extend([Vec::new(), vec![format!("Bearer {sound}"); 2]]);
    let none = who(&auth, &[]).unwrap_err();
    for (at, values) in headers.iter().enumerate() {
        assert_eq!(who(&auth, values), Err(none.clone()), "{at}");
    }
}

#[test]
fn leeway_and_lifetime_can_be_set_within_bounds() {
    let issuer = Issuer::secret("k", &[1; 32]);
    let (file, builder) = trusting(set(&[issuer.jwk()]));
    let (minute, hour) = (Duration::from_secs(60), Duration::from_secs(3_600));
    let auth = builder.algorithms(["HS256"]).leeway(minute).lifetime_max(hour).build().unwrap();
    for (iat, exp, accepted) in
        [(-99, -5, true), (-99, -61, false), (30, 99, true), (-1, 3_500, true), (-1, 3_700, false)]
    {
        assert_eq!(accepts(&auth, issuer.token(json!({ "iat": at(iat), "exp": at(exp) }))), accepted, "{iat} {exp}");
    }
    assert!(Auth::builder("id", "belay", file.path()).algorithms(["HS256"]).leeway(hour).build().is_err());
}

#[tokio::test(start_paused = true)]
async fn keys_follow_their_file_and_outlast_a_broken_one() {
    let [old, new] = ["old", "new"].map(|kid| Issuer::new(kid, Algorithm::EdDSA));
    let (file, builder) = trusting(set(&[old.jwk()]));
    let auth = builder.build().unwrap();
    for (text, expected) in
        [(set(&[new.jwk()]), [false, true]), ("{\"keys\": [".into(), [false, true]), (set(&[]), [false; 2])]
    {
        fs::write(&file, text).unwrap();
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!([&old, &new].map(|issuer| accepts(&auth, issuer.token(json!({})))), expected);
    }
    fs::write(&file, set(&[old.jwk()])).unwrap();
    assert!(auth.reload().is_ok() && accepts(&auth, old.token(json!({}))));
}

#[test]
fn key_files_work_as_people_save_them_and_only_for_the_listed_algorithms() {
    let (ed, ec) = (Issuer::new("ed", Algorithm::EdDSA), Issuer::new("ec", Algorithm::ES256));
    let others = [json!({ "kty": "RSA", "use": "enc", "alg": "RSA-OAEP" }), json!({ "kty": "OKP", "crv": "X25519" })];
    let published = set(&[[ed.jwk(), ec.jwk()], others].concat());
    let windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    for (text, algorithms, expected) in [
        (published.clone(), &["EdDSA"][..], [true, false]),
        (windows(&published), &["ES256", "EdDSA"], [true, true]),
        (windows(&ed.public_pem), &["ES256", "EdDSA"], [true, false]),
        (ec.public_pem.clone(), &["ES256", "ES384", "RS256"], [false, true]),
    ] {
        let (_file, builder) = trusting(&text);
        let auth = builder.algorithms(algorithms.iter().copied()).key_id(if expected[0] { "ed" } else { "ec" }).build();
        assert_eq!([&ed, &ec].map(|it| accepts(auth.as_ref().unwrap(), it.token(json!({})))), expected, "{text}");
    }
    for (text, cause) in [
        (set(&[ed.jwk(), ed.jwk()]), "`kid` of its own"),
        (set(&[ec.jwk()]), "no signing key"),
        (set(&[Issuer::secret("k", b"hunter2").jwk()]), "could be guessed"),
        (set(&[json!({ "kty": "RSA", "kid": "k", "alg": "RS256", "e": "AQAB", "n": "_".repeat(172) })]), "2,048 bits"),
        (set(&[ed.jwk()]).replace("\"kid\"", "\"key_ops\": [\"encrypt\"], \"kid\""), "no signing key"),
        (ed.jwk().to_string(), "no list `keys`"),
        (ed.public_pem.clone(), "`key_id`"),
        (ed.public_pem.replace("PUBLIC", "PRIVATE"), "private key"),
        (published.chars().flat_map(|c| [c, '\0']).collect(), "UTF-8"),
    ] {
        let (_file, builder) = trusting(text);
        let error = builder.algorithms(["EdDSA", "HS256", "RS256"]).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
