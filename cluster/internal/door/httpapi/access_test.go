package httpapi_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/cluster/internal/door/httpapi"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// expectedRoles is written apart from the table of routes, so that changing a right takes two decisions.
var expectedRoles = map[access.Role][]string{
	access.Anyone: {"GET /healthz", "GET /readyz"},
	access.Read: {
		"GET /{$}", "GET /metrics", "GET /v1/hello", "GET /v1/status", "GET /v1/streams/replay", "GET /v1/recordings",
		"GET /v1/recordings/{id}",
		"GET /v1/recordings/{id}/newest", "GET /v1/recordings/{id}/position", "GET /v1/recordings/{id}/segments",
		"GET /v1/channels", "GET /v1/channels/preview",
		"GET /v1/recordings/{id}/messages", "GET /v1/events", "GET /v1/producers", "GET /v1/replays",
		"GET /v1/replications", "GET /v1/recordings/{id}/retention", "POST /v1/recordings/{id}/holds/lease",
		"GET /v1/leader/prefer", "GET /v1/recordings/{id}/producers/released",
		"GET /v1/recordings/{id}/producers/fingerprints", "GET /v1/aeron/subscriptions",
		"GET /v1/consumers", "POST /v1/consumers/open", "POST /v1/consumers/commit", "POST /v1/consumers/set",
		"POST /v1/consumers/delete", "POST /v1/consumers/commits", "GET /v1/standby",
	},
	access.Write: {
		"GET /v1/streams/publish", "POST /v1/recordings", "POST /v1/recordings/{id}/stop",
		"POST /v1/recordings/{id}/roll", "POST /v1/recordings/{id}/roll/daily",
		"POST /v1/recordings/{id}/extend", "POST /v1/recordings/{id}/claim", "POST /v1/recordings/{id}/messages",
		"POST /v1/recordings/{id}/holds/set", "POST /v1/recordings/{id}/holds/release", "POST /v1/subscriptions/send",
		"POST /v1/subscriptions/take", "POST /v1/subscriptions/bound", "POST /v1/subscriptions/finish",
		"POST /v1/recordings/{id}/producers/release",
		"POST /v1/recordings/{id}/aeron/extend", "POST /v1/recordings/{id}/aeron/tail",
		"POST /v1/aeron/subscriptions/end",
	},
	access.Admin: {
		"POST /v1/recordings/{id}/truncate", "POST /v1/recordings/{id}/purge", "POST /v1/recordings/{id}/verify",
		"POST /v1/verify", "POST /v1/consumers/hold",
		"POST /v1/recordings/{id}/aeron/expose",
		"POST /v1/recordings/{id}/rename", "POST /v1/recordings/{id}/retention",
		"POST /v1/recordings/{id}/segments/detach", "POST /v1/recordings/{id}/segments/purge",
		"POST /v1/recordings/{id}/segments/delete-detached", "POST /v1/recordings/{id}/segments/attach",
		"POST /v1/recordings/{id}/segments/migrate", "GET /v1/leader/successor", "POST /v1/leader/transfer",
		"POST /v1/members/remove", "POST /v1/members/replace", "POST /v1/recover/accept-loss", "GET /debug/pprof/",
		"POST /v1/replays/stop", "POST /v1/replications", "POST /v1/recordings/{id}/replication/stop",
		"POST /v1/certificates/revoke", "POST /v1/leader/prefer", "POST /v1/leader/prefer/clear",
		"POST /v1/backup", "POST /v1/backup/forget",
		"POST /v1/standby/start", "POST /v1/standby/promote", "POST /v1/standby/stop", "POST /v1/standby/catch-up",
		"POST /v1/standby/forget", "GET /v1/standby/standing", "POST /v1/standby/lease", "POST /v1/standby/yield",
		"GET /v1/streams/standby",
	},
	access.Member: {
		"GET PEER/raft", "GET PEER/follow", "GET PEER/replay", "POST PEER/ping", "POST PEER/expect-leadership",
		"POST PEER/survey", "POST PEER/hold", "POST PEER/report", "POST PEER/digest", "POST PEER/index",
		"POST PEER/find-frames",
		"POST PEER/aeron/change", "POST PEER/aeron/join", "POST PEER/aeron/copy", "POST PEER/aeron/truncate",
		"POST PEER/aeron/purge", "POST PEER/aeron/trim", "POST PEER/aeron/positions", "POST PEER/aeron-receive",
		"POST PEER/resolve", "POST PEER/join", "POST PEER/moved", "POST PEER/stored", "POST PEER/stage",
		"GET PEER/staged/{id}", "POST PEER/prepare-move", "POST PEER/memory", "POST PEER/enrol", "POST PEER/loss",
		"POST PEER/detached", "POST PEER/activity", "POST PEER/stop-readers", "POST PEER/source-views",
		"POST PEER/digests", "POST PEER/upload", "POST PEER/see-store", "POST PEER/object-index", "POST PEER/moment",
	},
}

var streamPaths = []string{
	api.PublishPath, api.ReplayPath, api.SupplyPath, api.RaftPath, api.FollowPath, api.PeerReplayPath,
}

// servedRoles gives the expected role of every route that a member has, and fails on one without.
func servedRoles(t *testing.T) map[string]access.Role {
	t.Helper()
	expected := map[string]access.Role{}
	for role, patterns := range expectedRoles {
		for _, pattern := range patterns {
			expected[strings.Replace(pattern, "PEER/", api.PeerPrefix, 1)] = role
		}
	}
	served := map[string]access.Role{}
	for _, pattern := range httpapi.Patterns() {
		role, covered := expected[pattern]
		if !covered {
			t.Fatalf("%q is not covered; give it a role in expectedRoles", pattern)
		}
		served[pattern] = role
	}
	if len(served) != len(expected) {
		t.Fatalf("%d routes are served, and %d are expected", len(served), len(expected))
	}
	return served
}

func succeed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// visitor is one way of calling a member.
type visitor struct {
	network, address string
	tls              *tls.Config
	header           http.Header
}

func (v visitor) with(name, value string) visitor {
	v.header = maps.Collect(maps.All(v.header))
	v.header.Set(name, value)
	return v
}

// requestFor changes nothing: the recording does not exist, and the body is not JSON.
func requestFor(pattern string) *http.Request {
	method, path, _ := strings.Cut(strings.NewReplacer("{id}", "99", "{$}", "").Replace(pattern), " ")
	r := succeed(http.NewRequest(method, "http://localhost"+path, nil))
	if method == http.MethodPost {
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader("{")), 1
	}
	return r
}

func (v visitor) open(pattern string) (*http.Response, net.Conn, error) {
	r := requestFor(pattern)
	maps.Copy(r.Header, v.header)
	if host := v.header.Get("Host"); host != "" {
		r.Host = host
	}
	if slices.Contains(streamPaths, r.URL.Path) {
		r.Header.Set("Connection", "Upgrade")
		r.Header.Set("Upgrade", "tapedeck/1")
	}
	conn, err := net.Dial(v.network, v.address)
	if err != nil {
		return nil, nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if v.tls != nil {
		conn = tls.Client(conn, v.tls)
	}
	_ = r.Write(conn) // a refusal may come before the body has gone
	response, err := http.ReadResponse(bufio.NewReader(conn), r)
	return response, conn, err
}

func (v visitor) ask(pattern string) (status int, body string) {
	response, conn, err := v.open(pattern)
	if conn != nil {
		defer conn.Close()
	}
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// expect insists on a refusal with the status or, for 0, on an answer from the route's own handler.
func (v visitor) expect(t *testing.T, pattern string, refusal int) {
	t.Helper()
	status, body := v.ask(pattern)
	_, path, _ := strings.Cut(pattern, " ")
	ok := slices.Contains([]int{200, 400, 404, 409}, status) && !strings.Contains(body, "has no route")
	if refusal != 0 {
		ok = status == refusal
	} else if slices.Contains(streamPaths, path) {
		ok = status == http.StatusSwitchingProtocols
	}
	if !ok {
		t.Errorf("%s: got %d %.200q, want refusal %d", pattern, status, body, refusal)
	}
}

// runSingle runs a single node until the test ends, and returns its port and its socket.
func runSingle(t *testing.T, config cluster.Config) (port, socket visitor) {
	t.Helper()
	dir := succeed(os.MkdirTemp("", "td")) // a socket's path must be short
	free := succeed(net.Listen("tcp", "127.0.0.1:0"))
	config.Name, config.Listen, config.DiskReserve = "n1", free.Addr().String(), 0
	config.DataDir = filepath.Join(dir, "data")
	config.RunDir = filepath.Join(dir, "run")
	config.Socket = filepath.Join(dir, "socket")
	_ = free.Close()
	ended := make(chan error, 1)
	go func() { ended <- cluster.Run(t.Context(), config) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
		_ = os.RemoveAll(dir)
	})
	socket = visitor{network: "unix", address: config.Socket}
	socket.await(t, "GET /readyz", http.StatusOK)
	socket.await(t, "GET "+api.RecordingsPath, http.StatusOK)
	return visitor{network: "tcp", address: config.Listen}, socket
}

func (v visitor) await(t *testing.T, pattern string, want int) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if status, body := v.ask(pattern); status == want {
			return
		} else if time.Since(began) > time.Minute {
			t.Fatalf("%s: got %d %q, want %d", pattern, status, body, want)
		}
	}
}

var nextYear = time.Now().AddDate(1, 0, 0)

func newAuthority(t *testing.T) access.Folder {
	ca := access.Folder(t.TempDir())
	succeed(ca.Init(nextYear))
	succeed(ca.Issue(access.Caller{Name: "n1", Role: access.Member}, nil, nextYear))
	return ca
}

func securedBy(ca access.Folder) cluster.Config {
	config, files := cluster.DefaultConfig(), ca.Files("n1")
	config.TLSCert, config.TLSKey, config.TLSCA = files.Cert, files.Key, files.CA
	return config
}

// showing trusts one authority, and shows the certificate in files, if any.
func (v visitor) showing(files access.Files, trusted access.Folder) visitor {
	files.CA = trusted.Files("").CA
	v.tls = succeed(credfile.ClientConfig(files))
	v.tls.ServerName = "127.0.0.1"
	return v
}

func TestEveryRouteWithEveryCredential(t *testing.T) {
	t.Parallel()
	routes, ca, foreign := servedRoles(t), newAuthority(t), newAuthority(t)
	config, secrets := securedBy(ca), map[access.Role]string{}
	for role := access.Read; role <= access.Admin; role++ {
		path, tokens, err := ca.AddToken(access.Caller{Name: role.String(), Role: role}, access.MainDoor)
		config.Tokens, secrets[role] = succeed(tokens, err), succeed(credfile.ReadSecret(path))
	}
	port, socket := runSingle(t, config)
	bare := port.showing(access.Files{}, ca)
	certified := func(name string, role access.Role, expires time.Time) visitor {
		succeed(ca.Issue(access.Caller{Name: name, Role: role}, nil, expires))
		return port.showing(ca.Files(name), ca)
	}
	bearing := func(v visitor, secret string) visitor { return v.with("Authorization", "Bearer "+secret) }
	browser := succeed(http.NewRequest(http.MethodGet, "/", nil))
	browser.SetBasicAuth("anybody", secrets[access.Read])
	admin, past := certified("admin", access.Admin, nextYear), time.Now().Add(-time.Minute)

	for _, c := range []struct {
		name string
		visitor
		role access.Role
	}{
		{"no credential", bare, access.Anyone},
		{"a wrong token", bearing(bare, "not-one-of-the-secrets"), access.Anyone},
		{"an empty token", bearing(bare, ""), access.Anyone},
		{"a token cut short", bearing(bare, secrets[access.Admin][:20]), access.Anyone},
		{"a wrong token beside a good certificate", bearing(admin, "not-one-of-the-secrets"), access.Anyone},
		{
			"only a member's headers",
			bare.with("Tapedeck-Caller", "admin").with("Tapedeck-Forwarded", "n1"), access.Anyone,
		},
		{"another CA's member", port.showing(foreign.Files("n1"), ca), access.Anyone},
		{"the CA's own certificate", port.showing(ca.Files("ca"), ca), access.Anyone},
		{"an expired admin", certified("old-admin", access.Admin, past), access.Anyone},
		{"an expired member", certified("old-member", access.Member, past), access.Anyone},
		{"a read token", bearing(bare, secrets[access.Read]), access.Read},
		{"a read token as a password", bare.with("Authorization", browser.Header.Get("Authorization")), access.Read},
		{"a read token beside an admin's certificate", bearing(admin, secrets[access.Read]), access.Read},
		{"a read certificate", certified("reader", access.Read, nextYear), access.Read},
		{"a write token", bearing(bare, secrets[access.Write]), access.Write},
		{"a write certificate", certified("writer", access.Write, nextYear), access.Write},
		{"an admin token", bearing(bare, secrets[access.Admin]), access.Admin},
		{"an admin certificate", admin, access.Admin},
		{"the Unix socket", socket, access.Admin},
		{"a member certificate", certified("n2", access.Member, nextYear), access.Member},
	} {
		t.Run(c.name, func(t *testing.T) {
			for pattern, needed := range routes {
				switch {
				case c.role >= needed,
					c.role == access.Write && pattern == "POST "+api.PurgePath: // the leader judges that one
					c.expect(t, pattern, 0)
				case c.role == access.Anyone:
					c.expect(t, pattern, http.StatusUnauthorized)
				default:
					c.expect(t, pattern, http.StatusForbidden)
				}
			}
		})
	}

	t.Run("no TLS", func(t *testing.T) {
		plain := bearing(port, secrets[access.Admin])
		if status, body := plain.ask("GET " + api.StatusPath); !strings.Contains(body, "HTTPS") {
			t.Errorf("got %d %q", status, body)
		}
	})
	t.Run("other spellings of a path", func(t *testing.T) {
		for _, pattern := range []string{
			"POST /v1/recordings/1/%74runcate", "POST /healthz/../v1/recordings/1/truncate",
			"POST //v1/recordings/1/truncate", "HEAD /debug/pprof/heap",
		} {
			bearing(bare, secrets[access.Write]).expect(t, pattern, http.StatusForbidden)
		}
	})
	t.Run("the role write purges snapshots and nothing else", func(t *testing.T) {
		ctx := t.Context()
		options := client.Options{TLS: bare.tls, Token: secrets[access.Write]}
		writer := succeed(client.New([]string{port.address}, options))
		defer writer.Close()
		orders := succeed(writer.Start(ctx, "orders", 1, client.StartOptions{})).ID
		succeed(writer.Stop(ctx, orders))
		succeed(writer.SaveSnapshot(ctx, orders, "book", model.Cursor{}, strings.NewReader("state")))
		if err := writer.DeleteSnapshot(ctx, orders, "book"); err != nil {
			t.Error(err)
		}
		if err := writer.Purge(ctx, orders); !errors.Is(err, client.ErrForbidden) {
			t.Errorf("purging the orders: %v", err)
		}
		if left := succeed(writer.List(ctx, client.Filter{})); len(left) != 1 || left[0].ID != orders {
			t.Errorf("left: %+v", left)
		}
	})
	t.Run("a fresh TLS connection takes further requests", func(t *testing.T) {
		response, conn, err := admin.open("GET " + api.HelloPath)
		defer succeed(conn, err).Close()
		if _ = response.Body.Close(); response.Close {
			t.Error("it is closed after one")
		}
	})
	t.Run("a page that a logged-in browser visits", func(t *testing.T) {
		admin.with("Sec-Fetch-Site", "cross-site").expect(t, "POST "+api.PurgePath, http.StatusForbidden)
	})
	if mode := succeed(os.Stat(socket.address)).Mode().Perm(); mode != 0o660 {
		t.Errorf("the socket's mode is %o", mode)
	}
}

func TestWebPageCannotDriveOpenMember(t *testing.T) {
	t.Parallel()
	port, _ := runSingle(t, cluster.DefaultConfig())
	own := port.with("Host", port.address)
	rebound := port.with("Host", "rebound.example:7101")
	for name, page := range map[string]visitor{
		"another site":   own.with("Sec-Fetch-Site", "cross-site").with("Origin", "https://other.example"),
		"another port":   own.with("Sec-Fetch-Site", "same-site").with("Origin", "http://127.0.0.1:8080"),
		"an image":       own.with("Sec-Fetch-Site", "cross-site").with("Sec-Fetch-Mode", "no-cors"),
		"an old browser": own.with("Origin", "https://other.example"),
		"a sandbox":      own.with("Origin", "null"),
		"a rebound name": rebound.with("Sec-Fetch-Site", "same-origin").
			with("Origin", "http://rebound.example:7101"),
		"a rebound name, bare":   rebound,
		"a name like localhost":  port.with("Host", "localhost.other.example"),
		"a name like an address": port.with("Host", "127.0.0.1.other.example"),
	} {
		t.Run(name, func(t *testing.T) {
			for pattern, needed := range servedRoles(t) {
				if needed != access.Anyone {
					page.expect(t, pattern, http.StatusForbidden)
				}
			}
		})
	}
	link := own.with("Sec-Fetch-Site", "cross-site").with("Sec-Fetch-Mode", "navigate")
	link.expect(t, "GET /{$}", 0)
	link.expect(t, "GET /debug/pprof/", http.StatusForbidden)
	link.expect(t, "POST "+api.StopPath, http.StatusForbidden) // a form
	ownPage := own.with("Sec-Fetch-Site", "same-origin").with("Origin", "http://"+port.address)
	for _, welcome := range []visitor{port, own, ownPage} {
		welcome.expect(t, "POST "+api.PurgePath, 0)
	}
}

func TestDroppingACAEndsItsStreams(t *testing.T) {
	t.Parallel()
	ca, old := newAuthority(t), newAuthority(t)
	config := securedBy(ca)
	config.TLSCA = filepath.Join(t.TempDir(), "both.crt")
	kept := succeed(os.ReadFile(ca.Files("").CA))
	succeed(0, os.WriteFile(config.TLSCA, slices.Concat(kept, succeed(os.ReadFile(old.Files("").CA))), 0o600))
	port, _ := runSingle(t, config)
	dropped := port.showing(old.Files("n1"), ca)
	// Raft waits for ever for a caller's first word, so nothing else would end this one.
	response, conn, err := dropped.open("GET " + api.RaftPath)
	if err != nil || response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatal(response, err)
	}
	defer conn.Close()
	defer response.Body.Close()
	succeed(0, os.WriteFile(config.TLSCA, kept, 0o600))
	dropped.await(t, "GET "+api.HelloPath, http.StatusUnauthorized)
	if _, err := conn.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("the Raft stream outlived its CA: %v", err)
	}
}
