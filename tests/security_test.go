package tests

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// certsFolder is what "clusterctl certs" makes.
type certsFolder struct {
	t   *testing.T
	dir string
}

func newCertsFolder(t *testing.T) certsFolder {
	f := certsFolder{t, t.TempDir()}
	f.run("init")
	return f
}

func (f certsFolder) run(args ...string) {
	f.t.Helper()
	if result := harness.Run(f.t, "", slices.Concat([]string{"certs"}, args, []string{"--dir", f.dir})...); result.Code != 0 {
		f.t.Fatalf("certs %q: %s", args, result.Stderr)
	}
}

func (f certsFolder) path(name string) string { return filepath.Join(f.dir, name) }

func (f certsFolder) read(name string) string {
	f.t.Helper()
	text, err := os.ReadFile(f.path(name))
	harness.Must(f.t, err)
	return string(text)
}

func (f certsFolder) write(name, text string) {
	f.t.Helper()
	harness.Must(f.t, os.WriteFile(f.path(name), []byte(text), 0o600))
}

// trusting is for a client with no certificate.
func trusting(folders ...certsFolder) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, f := range folders {
		config.RootCAs.AppendCertsFromPEM([]byte(f.read("ca.crt")))
	}
	return config
}

func (f certsFolder) secure(m *harness.Member, host string) {
	f.t.Helper()
	f.run("member", m.Name, host)
	m.Flags = append(m.Flags, "--tls-ca", f.path("ca.crt"), "--tls-cert", f.path(m.Name+".crt"), "--tls-key", f.path(m.Name+".key"),
		"--tokens", f.path("tokens"), "--log-level", "debug")
}

// securedCluster is not started. Its own clients have an admin's token, and trust the others too.
func securedCluster(t *testing.T, members int, others ...certsFolder) (*harness.Cluster, certsFolder) {
	f := newCertsFolder(t)
	f.run("token", "ops", "--role", "admin")
	c := harness.New(t, harness.Options{Members: members, Unstarted: true, Client: client.Options{
		TLS: trusting(append(others, f)...), Token: strings.TrimSpace(f.read("ops.token")),
	}})
	for _, m := range c.Members {
		f.secure(m, c.Host)
	}
	return c, f
}

func awaitLogged(t *testing.T, members []*harness.Member, words string, times int) {
	t.Helper()
	for _, m := range members {
		harness.WaitFor(t, m.Name+" to log "+words, func() bool { return strings.Count(m.Log(), words) >= times })
	}
}

// request makes one HTTP call with a token, as curl would.
func (f certsFolder) request(m *harness.Member, token, method, path, body string, header ...string) (int, string) {
	f.t.Helper()
	r, err := http.NewRequestWithContext(f.t.Context(), method, "https://"+m.Address+path, strings.NewReader(body))
	harness.Must(f.t, err)
	r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(f.read(token+".token")))
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	response, err := (&http.Transport{TLSClientConfig: trusting(f), DisableKeepAlives: true}).RoundTrip(r)
	harness.Must(f.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	harness.Must(f.t, err)
	return response.StatusCode, string(answer)
}

func TestSecuredClusterFailsOverAndReplacesAMember(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 3)
	harness.Start(c.Members...)
	c.WaitHealthy()
	id := c.Record("orders", client.StartOptions{})
	p, reader := c.Producer(id, harness.Load{Rate: 200}).Start(), c.Follow(id, nil)
	p.WaitMore(20)
	dead := c.Leader()
	c.Forget(dead)
	p.WaitMore(20)
	newcomer := c.Add("n4", "--join", strings.Join(c.Addresses(), ","), "--replace", dead.Name)
	f.secure(newcomer, c.Host)
	newcomer.Start()
	c.WaitHealthy()
	p.Stop()
	reader.Saw(p)
	c.Intact(p)
}

func TestCAIsRotatedUnderLoadWithoutARestart(t *testing.T) {
	t.Parallel()
	next := newCertsFolder(t)
	c, f := securedCluster(t, 3, next)
	harness.Start(c.Members...)
	c.WaitHealthy()
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 100}).Start()
	const reloaded = "reloaded the certificates"

	old := f.read("ca.crt")
	f.write("ca.crt", old[:len(old)/2])
	awaitLogged(t, c.Members, "keeping the old certificates", 1)
	f.write("ca.crt", old+next.read("ca.crt"))
	awaitLogged(t, c.Members, reloaded, 1)
	for _, m := range c.Members {
		next.run("member", m.Name, c.Host)
		f.write(m.Name+".key", next.read(m.Name+".key"))
		f.write(m.Name+".crt", next.read(m.Name+".crt"))
	}
	awaitLogged(t, c.Members, reloaded, 2)
	f.write("ca.crt", next.read("ca.crt"))
	awaitLogged(t, c.Members, reloaded, 3)

	for _, m := range c.Members {
		conn, err := tls.Dial("tcp", m.Address, trusting(next))
		harness.Must(t, err)
		_ = conn.Close()
	}
	c.MakeLeader(c.Others(c.Leader())[0])
	p.WaitMore(20)
	c.WaitHealthy()
	p.Stop()
	c.Intact(p)
}

func TestRevokedTokenEndsItsStreams(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 1)
	without := f.read("tokens")
	f.run("token", "app", "--role", "write")
	harness.Start(c.Members...)
	c.WaitHealthy()
	app, err := client.New(c.Addresses(), client.Options{TLS: trusting(f), Token: f.read("app.token"), Timeout: harness.Patience})
	harness.Must(t, err)
	t.Cleanup(app.Close)
	id := c.Record("orders", client.StartOptions{})
	revoked, kept := c.Producer(id, harness.Load{Rate: 100, Client: app}).Start(), c.Producer(id, harness.Load{Rate: 100}).Start()
	follower := c.Spawn(harness.Command{Args: []string{"replay", "orders", "--follow", "--tls-ca", f.path("ca.crt"), "--token-file", f.path("app.token")}})
	harness.WaitFor(t, "the reader to follow", func() bool { return follower.Stdout() != "" })

	f.write("tokens", without)
	harness.WaitFor(t, "the producer to be refused", func() bool { return revoked.Err() != nil })
	if err := revoked.Err(); !errors.Is(err, client.ErrUnauthorized) {
		t.Errorf("the producer ended with %v", err)
	}
	if result := follower.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, "token") {
		t.Errorf("the reader exited %d: %s", result.Code, result.Stderr)
	}
	kept.WaitMore(5)
	kept.Stop()
	c.Intact(kept, revoked)
}

func TestRolesAuditAndSecrecy(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 3)
	f.run("token", "app", "--role", "write")
	f.run("client", "alice", "--role", "read")
	sockets, err := os.MkdirTemp("", "td") // a socket's path must be short
	harness.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	for _, m := range c.Members {
		m.Flags = append(m.Flags, "--socket", filepath.Join(sockets, m.Name))
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	secret, ca := strings.TrimSpace(f.read("app.token")), "TAPEDECK_TLS_CA="+f.path("ca.crt")
	app, alice := []string{ca, "TAPEDECK_TOKEN=" + secret}, []string{ca, "TAPEDECK_TLS_CERT=" + f.path("alice.crt"), "TAPEDECK_TLS_KEY=" + f.path("alice.key")}
	follower := c.Others(c.Leader())[0]
	socket := []string{"TAPEDECK_CLUSTER=unix:" + filepath.Join(sockets, follower.Name)}
	serve := "serve --data " + t.TempDir() + " --listen " + c.FreeAddress()

	var shown strings.Builder
	for _, step := range []struct {
		env   []string
		line  string
		code  int
		words string
	}{
		{app, "record orders", 0, "1 message"},
		{alice, "replay orders", 0, "hello"},
		{alice, "status --json", 0, "healthy"},
		{alice, "record orders", 1, "needs the role write"},
		{app, "purge orders --yes", 1, "needs the role admin"},
		{nil, "list", 1, "--tls-ca"},
		{[]string{ca}, "list", 1, "needs a credential"},
		{[]string{ca, "TAPEDECK_TOKEN=" + secret + "x"}, "list", 1, "not in this member's tokens"},
		{app, "list --tls-ca " + newCertsFolder(t).path("ca.crt"), 1, "not trusted"},
		{socket, "replay orders", 0, "hello"},
		{socket, "verify orders", 0, ""},
		{socket, "record notes", 0, "1 message"},
		{socket, "events --after 0 --count 1", 0, "started"},
		{socket, "replay orders --to audit", 0, "audit"},
		{socket, "receive audit", 0, "hello"},
		// The secret, wherever a hurried user might put it.
		{app, "list --help", 0, "TAPEDECK_TOKEN"},
		{app, "serve --help", 0, "--tokens"},
		{app, "list --token-file " + secret, 1, "not its content"},
		{app, "list --token=" + secret, 2, "unknown flag"},
		{app, "list --token-file " + f.path("tokens"), 1, "only the secret"},
		{app, "list --cluster app:" + secret + "@" + follower.Address, 2, "no name or password"},
		{[]string{"TAPEDECK_TLS_CA=" + f.read("n1.key")}, "list", 1, "PEM text"},
		{nil, serve + " --tokens " + secret, 1, "not its content"},
		{nil, serve + " --tokens " + f.path("app.token"), 1, "line 1"},
	} {
		result := c.Spawn(harness.Command{Args: strings.Fields(step.line), Env: step.env, Stdin: strings.NewReader("hello\n")}).Wait()
		if shown.WriteString(result.Stdout + result.Stderr); result.Code != step.code || !strings.Contains(result.Stdout+result.Stderr, step.words) {
			t.Errorf("%s: got %+v, want exit %d and %q", step.line, result, step.code, step.words)
		}
	}

	// A follower serves these with its own certificate, which must lend the caller nothing.
	for _, step := range []struct {
		token, method, path, body string
		status                    int
	}{
		{"app", "POST", "/v1/recordings/orders/messages", "by curl\n", 200},
		{"app", "GET", "/v1/recordings/orders/messages", "", 200},
		{"app", "GET", "/?activity", "", 200},
		{"app", "GET", "/metrics", "", 200},
		{"app", "POST", "/v1/recordings/1/stop", "", 200},
		{"app", "POST", "/v1/recordings/1/purge", "", 403},
		{"app", "POST", "/v1/recordings/1/truncate?token=" + secret, "", 403},
		{"ops", "POST", "/v1/recordings/1/purge?token=" + secret, "", 400},
		{"ops", "POST", "/v1/recordings/1/truncate", `{"position": 1}`, 200},
	} {
		status, answer := f.request(follower, step.token, step.method, step.path, step.body, "Tapedeck-Caller", "somebody-else")
		if shown.WriteString(answer); status != step.status {
			t.Errorf("%s %s: got %d %s", step.method, step.path, status, answer)
		}
	}
	type entry struct {
		Message, Caller, Via, Action, Outcome string
		Position                              int
	}
	want := entry{"admin action", "ops", follower.Name, "POST /v1/recordings/1/truncate", "done", 1}
	harness.WaitFor(t, "the truncation to be logged with who asked", func() bool {
		return slices.ContainsFunc(c.Members, func(m *harness.Member) bool {
			return slices.ContainsFunc(strings.Split(m.Log(), "\n"), func(line string) bool {
				var got entry
				return json.Unmarshal([]byte(line), &got) == nil && got == want
			})
		})
	})

	for _, m := range c.Members {
		shown.WriteString(m.Log())
	}
	keyLine := strings.Split(f.read("n1.key"), "\n")[2]
	for _, hidden := range []string{secret, strings.TrimSpace(f.read("ops.token")), keyLine, "somebody-else"} {
		if at := strings.Index(shown.String(), hidden); at >= 0 {
			t.Errorf("shown: %s", shown.String()[max(0, at-200):at+len(hidden)])
		}
	}
}

func TestOnlyACertifiedMemberJoins(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 1)
	harness.Start(c.Members...)
	c.WaitHealthy()
	foreign := newCertsFolder(t)
	foreign.run("member", "n2", c.Host)
	foreign.write("both.crt", foreign.read("ca.crt")+f.read("ca.crt"))
	f.run("client", "n2", "--role", "admin")
	for words, from := range map[string]certsFolder{"unknown authority": foreign, "a client's certificate": f} {
		result := c.Add("n2", "--join", c.Members[0].Address, "--tls-ca", foreign.path("both.crt"),
			"--tls-cert", from.path("n2.crt"), "--tls-key", from.path("n2.key")).Spawn().Wait()
		if result.Code != 1 || !strings.Contains(result.Stderr, words) {
			t.Errorf("got %+v, want %q", result, words)
		}
	}
	if members := c.WaitHealthy().Members; len(members) != 1 {
		t.Errorf("the members are %v", members)
	}
}
