package tests

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// as runs clusterctl with a certificate or, if there is one of that name, a token.
func (f certsFolder) as(c *harness.Cluster, name string, args ...string) *harness.Process {
	credential := []string{"--tls-cert", f.path(name + ".crt"), "--tls-key", f.path(name + ".key")}
	if fileExists(f.path(name + ".token")) {
		credential = []string{"--token-file", f.path(name + ".token")}
	}
	return c.Spawn(harness.Command{Args: slices.Concat(args, credential, []string{"--tls-ca", f.path("ca.crt")}), Stdin: strings.NewReader("secret\n")})
}

func (f certsFolder) mustAs(c *harness.Cluster, name string, args ...string) {
	f.t.Helper()
	if got := f.as(c, name, args...).Wait(); got.Code != 0 {
		f.t.Fatalf("%q as %s gave %+v", args, name, got)
	}
}

func (f certsFolder) followAs(c *harness.Cluster, name string) *harness.Process {
	following := f.as(c, name, "replay", "orders", "--follow")
	harness.WaitFor(f.t, name+" to follow", func() bool { return strings.Contains(following.Stdout(), "secret") })
	return following
}

// statusAsMember posts as a member does that passes a client's request on.
func (f certsFolder) statusAsMember(address, name, path string) int {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(f.read("ca.crt")))
	own := succeeds(tls.LoadX509KeyPair(f.path(name+".crt"), f.path(name+".key")))(f.t)
	secured := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}}
	defer secured.CloseIdleConnections()
	request := succeeds(http.NewRequestWithContext(f.t.Context(), http.MethodPost, "https://"+address+path, nil))(f.t)
	request.Header.Set("Tapedeck-Caller", "ops")
	answer, err := secured.RoundTrip(request)
	if err != nil {
		f.t.Fatal(err)
	}
	defer answer.Body.Close()
	return answer.StatusCode
}

func TestARevokedCertificateEndsEverywhere(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 3)
	harness.Start(c.Members...)
	c.WaitHealthy()
	f.run("client", "gateway", "--role", "read")
	f.mustAs(c, "ops", "record", "orders")
	following := f.followAs(c, "gateway")
	f.mustAs(c, "ops", "certs", "revoke", "gateway", "--dir", f.dir)
	if got := following.Wait(); got.Code != 1 || !strings.Contains(got.Stderr, "revoked") {
		t.Errorf("the open stream ended with %+v", got)
	}
	f.run("renew", "gateway")
	for _, m := range c.Members {
		wantRefusal(t, f.as(c, "gateway", "list", "--cluster", m.Address).Wait(), "revoked")
	}

	awaitLogged(t, c.Members[:1], `"change":"enrol"`, 3)
	wantRefusal(t, f.as(c, "ops", "certs", "revoke", f.path("n3.crt")).Wait(), "the member n3 uses this certificate")
	// A wiped member keeps its certificate, although its former self is removed.
	c.Member("n2").Wipe()
	c.Member("n2").Start()
	waitOnlyVoters(c)
	f.mustAs(c, "n2", "list")

	removed := c.Member("n3")
	removed.Stop()
	f.mustAs(c, "ops", "member", "remove", "n3")
	c.Forget(removed)
	wantRefusal(t, f.as(c, "n3", "replay", "orders").Wait(), "revoked when that member was removed")
	// Until it has found out, it goes on serving clients and other members, whose own credentials are fine. A member
	// that asks after its seat would take 404 to mean that it was removed itself.
	for _, path := range []string{"/v1/recordings/1/stop", "/v1/peer/resolve", "/v1/peer/join"} {
		if got := f.statusAsMember(c.Members[0].Address, "n3", path); got != http.StatusServiceUnavailable {
			t.Errorf("%s for a client of the removed member gave HTTP %d", path, got)
		}
	}
	if got := removed.Spawn().Wait(); got.Code != 78 {
		t.Errorf("the removed member exited %d", got.Code)
	}
}

func TestAStreamEndsWhenItsCertificateExpires(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 1)
	harness.Start(c.Members...)
	f.mustAs(c, "ops", "record", "orders")
	f.run("client", "brief", "--role", "read")
	ca := succeeds(tls.LoadX509KeyPair(f.path("ca.crt"), f.path("ca.key")))(t)
	brief := succeeds(tls.LoadX509KeyPair(f.path("brief.crt"), f.path("brief.key")))(t).Leaf
	brief.NotAfter = time.Now().Add(6 * time.Second)
	signed := succeeds(x509.CreateCertificate(rand.Reader, brief, ca.Leaf, brief.PublicKey, ca.PrivateKey))(t)
	f.write("brief.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})))
	if got := f.followAs(c, "brief").Wait(); got.Code != 1 || !strings.Contains(got.Stderr, "expired") {
		t.Errorf("the stream ended with %+v", got)
	}
}

func TestATokenEndsWithItsLineAndAHoldIsItsSettersRole(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 3)
	f.run("token", "writer", "--role", "write")
	harness.Start(c.Members...)
	c.WaitHealthy()
	f.mustAs(c, "writer", "record", "orders")
	f.mustAs(c, "ops", "hold", "set", "orders", "legal", "0")
	f.mustAs(c, "writer", "hold", "set", "orders", "own", "0")
	for _, m := range c.Members {
		for path, body := range map[string]string{"release": `{"name":"legal"}`, "set": `{"name":"legal","position":1}`} {
			if status, answer := f.request(m, "writer", "POST", "/v1/recordings/1/holds/"+path, body, "Tapedeck-Role", "admin"); status != http.StatusForbidden {
				t.Errorf("a writer's %s through %s got %d %s", path, m.Name, status, answer)
			}
		}
	}
	f.mustAs(c, "writer", "hold", "release", "orders", "own")
	f.request(c.Members[0], "writer", "POST", "/v1/recordings/1/messages?producer=web&first=0", "x")
	for _, change := range []string{`"release":"own"`, `"claim":"web"`} {
		logged := regexp.MustCompile(`"caller":"writer".*` + change)
		for _, m := range c.Members {
			harness.WaitFor(t, m.Name+" to log "+change+" with its caller", func() bool { return logged.MatchString(m.Log()) })
		}
	}

	following := f.followAs(c, "writer")
	f.write("tokens", regexp.MustCompile(`(?m)^writer .*$`).ReplaceAllString(f.read("tokens"), "typo reed 0123456789abcdefgh"))
	if got := following.Wait(); got.Code != 1 {
		t.Errorf("the stream ended with %+v", got)
	}
	c.WaitStatus("the bad line to show", func(s client.Status) bool { return s.Health == client.Degraded && namesProblem(s, "the role must be") })
}

func TestAMemberWithoutCredentialsServesOnlyItsOwnUser(t *testing.T) {
	t.Parallel()
	curl, err := exec.LookPath("curl")
	if err != nil || os.Geteuid() != 0 {
		t.Skip("this needs curl, and root to become another user")
	}
	c := harness.New(t, harness.Options{Members: 1})
	m := c.Members[0]
	c.MustRun("secret\n", "record", "orders", "--stop")
	expect := func(method, path string, want int) {
		t.Helper()
		cmd := exec.Command(curl, "-sq", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", "-X", method, "http://"+m.Address+path)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if got := string(succeeds(cmd.Output())(t)); got != fmt.Sprint(want) {
			t.Errorf("another user's %s %s got %s, want %d", method, path, got, want)
		}
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		expect("GET", path, http.StatusOK)
	}
	for _, path := range []string{"/", "/v1/recordings/1/messages", "/v1/peer/replay", "/debug/pprof/"} {
		expect("GET", path, http.StatusForbidden)
	}
	expect("POST", "/v1/recordings/1/purge", http.StatusForbidden)
	m.Stop()
	m.Flags = []string{"--insecure"}
	m.Start()
	c.WaitHealthy()
	expect("GET", "/v1/recordings/1/messages", http.StatusOK)
}
