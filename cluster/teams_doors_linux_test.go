package cluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

const deskGrants = "write:fx/*,read:ref/prices"

// desk returns the options of a client whose certificate has deskGrants.
func (r *teams) desk() client.Options {
	must(r.certs.Issue(holder(deskGrants).Caller, nil, time.Now().AddDate(1, 0, 0)))
	return client.Options{TLS: must(credfile.ClientConfig(r.certs.Files("team")))}
}

func (r *teams) clientAt(n *node, options client.Options) *client.Client {
	c := must(client.New([]string{n.config.Listen}, options))
	r.Cleanup(c.Close)
	return c
}

// ask sends one HTTP request. It also claims to be an admin's that a member has passed on, which must not count.
func (r *teams) ask(n *node, options client.Options, method, path, body string) (status int, answer string) {
	request := must(http.NewRequestWithContext(r.ctx, method, "https://"+n.config.Listen+path, strings.NewReader(body)))
	request.Header.Set("Tapedeck-Caller", "ops")
	request.Header.Set("Tapedeck-Role", "admin")
	request.Header.Set("Tapedeck-Grants", "admin:*")
	if strings.HasSuffix(path, "/messages") {
		request.Header.Set("Content-Type", "text/plain")
	}
	response, err := (&http.Transport{TLSClientConfig: options.TLS, DisableKeepAlives: true}).RoundTrip(request)
	r.ok(err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// askUntilAnswered is ask for a cluster that may be between leaders.
func (r *teams) askUntilAnswered(n *node, options client.Options, method, path, body string) (status int, answer string) {
	r.await("an answer to "+path, func() bool {
		status, answer = r.ask(n, options, method, path, body)
		return status < http.StatusInternalServerError
	})
	return status, answer
}

func (r *teams) channelWith(channel, message string) catalog.RecordingID {
	id := must(r.client.Start(r.ctx, channel, 1, client.StartOptions{})).ID
	publisher := must(r.client.Publisher(r.ctx, id, client.PublisherOptions{}))
	must(publisher.Publish(r.ctx, []byte(message)))
	r.ok(publisher.Close(r.ctx))
	consumer := must(r.client.Consume(r.ctx, client.Name{Text: channel}, "of-"+message, client.ConsumeOptions{}))
	consumer.Close()
	return id
}

func (r *teams) is(what string, err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("%s gave %v, want %v", what, err, want)
	}
}

func TestAScopeHoldsThroughEveryMember(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 3)
	ctx, options := r.ctx, r.desk()
	secret, prices, own := r.channelWith("secret", "secret"), r.channelWith("ref/prices", "price"), r.channelWith("fx/eur", "mine")
	must(r.client.SaveSnapshot(ctx, secret, "secret-book", client.Cursor{}, strings.NewReader("secret")))

	for _, n := range r.nodes {
		for _, path := range []string{
			"/v1/recordings", "/v1/channels", "/v1/consumers", "/v1/status", "/v1/events?after=0", "/metrics",
			"/v1/recordings/fx%2Feur/messages",
		} {
			status, answer := r.askUntilAnswered(n, options, http.MethodGet, path, "")
			ownShown := strings.Contains(answer, "fx/eur") || strings.Contains(answer, "mine") || strings.Contains(answer, "tapedeck_ready")
			if status != http.StatusOK || !ownShown || strings.Contains(answer, "secret") || strings.Contains(answer, "stored_bytes") {
				t.Errorf("%s of %s gave %d %s", path, n.config.Name, status, answer)
			}
		}
		for _, c := range []struct {
			method, path string
			want         int
		}{
			{http.MethodGet, fmt.Sprintf("/v1/recordings/%d", secret), http.StatusNotFound},
			{http.MethodGet, fmt.Sprintf("/v1/recordings/%d/messages", secret), http.StatusNotFound},
			{http.MethodGet, "/v1/recordings/secret/messages", http.StatusNotFound},
			{http.MethodPost, "/v1/recordings/secret/messages", http.StatusNotFound},
			{http.MethodPost, fmt.Sprintf("/v1/recordings/%d/stop", secret), http.StatusNotFound},
			{http.MethodPost, fmt.Sprintf("/v1/recordings/%d/stop", prices), http.StatusForbidden},
			{http.MethodPost, fmt.Sprintf("/v1/recordings/%d/messages", prices), http.StatusForbidden},
			{http.MethodGet, "/?activity", http.StatusForbidden},
		} {
			if status, answer := r.askUntilAnswered(n, options, c.method, c.path, "{}"); status != c.want {
				t.Errorf("%s %s at %s gave %d %s, want %d", c.method, c.path, n.config.Name, status, answer, c.want)
			}
		}
	}

	desk := r.clientAt(r.nodes[0], options)
	r.is("replaying a hidden recording", errOf(desk.Replay(ctx, secret, client.ReplayOptions{})), client.ErrNotFound)
	r.is("its snapshot", errOf(desk.LoadSnapshot(ctx, secret, "secret-book")), client.ErrNotFound)
	r.is("publishing to prices", errOf(desk.Publisher(ctx, prices, client.PublisherOptions{})), client.ErrForbidden)
	for range 3 { // the third save purges the first
		must(desk.SaveSnapshot(ctx, own, "book", client.Cursor{}, strings.NewReader("state")))
	}

	publisher := must(desk.Publisher(ctx, own, client.PublisherOptions{}))
	defer publisher.Close(ctx)
	reader := must(desk.ReplayName(ctx, client.Name{Text: "fx/eur"}, client.ReplayOptions{Follow: true}))
	defer reader.Close()
	r.leader().kill()
	must(publisher.Publish(ctx, []byte("after the failover")))
	must(reader.Next(ctx))
	equal(r.rig, "the second message", string(must(reader.Next(ctx)).Data), "after the failover")

	must(r.client.Rename(ctx, own, "secret-too"))
	r.is("reading on after a rename", errOf(reader.Next(ctx)), client.ErrNotFound)
	r.await("the publisher's refusal", func() bool {
		return errors.Is(errOf(publisher.Publish(ctx, []byte("late"))), client.ErrNotFound)
	})
}

func TestOneTeamLearnsNothingFromAnothersRequestIDsOrNames(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 1)
	s, ctx, team := r.service(), r.ctx, holder(deskGrants)
	once := api.Once{Request: "open-the-day"}
	theirs := must(s.Start(ctx, admin, api.Start{Once: once, Channel: "secret"})).ID
	start := api.Start{Once: once, Channel: "fx/eur"}
	own := must(s.Start(ctx, team, start)).ID
	equal(r.rig, "a retry", must(s.Start(ctx, team, start)).ID, own)

	must(s.Start(ctx, admin, api.Start{Channel: fmt.Sprint(own)}))
	must(s.OpenReader(ctx, team, client.Name{Text: fmt.Sprint(own)}, client.ReplayOptions{})).Close()
	must(s.OpenConsumer(ctx, team, api.OpenConsumer{OnConsumer: api.OnConsumer{Name: "k", Recording: own, Unambiguous: true}}))

	must(r.client.Rename(ctx, own, "secret-too"))
	r.is("a retry after a rename", errOf(s.Start(ctx, team, start)), client.ErrNotFound)
	must(r.client.Rename(ctx, theirs, "fx/given"))
	events := must(s.Events(ctx, team, service.EventQuery{After: new(catalog.EventNumber(0))})).Events
	if told := fmt.Sprint(events); len(events) != 2 || strings.Contains(told, "secret") {
		t.Errorf("the events are %s", told)
	}
}

func TestAStreamEndsWhenItsTokenLosesTheChannel(t *testing.T) {
	t.Parallel()
	const secret = "a-secret-of-some-length"
	tokens := filepath.Join(t.TempDir(), "tokens")
	grant := func(grants string) error { return os.WriteFile(tokens, []byte("team "+grants+" "+secret+"\n"), 0o600) }
	must(0, grant("read:fx/*"))
	r := newTeams(t, 1, func(c *Config) { c.Tokens = tokens })
	trusting := must(credfile.ClientConfig(access.Files{CA: r.certs.Files("").CA}))
	desk := r.clientAt(r.nodes[0], client.Options{TLS: trusting, Token: secret})
	reader := must(desk.Replay(r.ctx, r.channelWith("fx/eur", "mine"), client.ReplayOptions{Follow: true}))
	defer reader.Close()
	must(reader.Next(r.ctx))
	r.ok(grant("read:fx/usd"))
	r.is("reading on", errOf(reader.Next(r.ctx)), client.ErrNotFound)
}

func TestAScopedCredentialIsRefusedAtFormatOne(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 1, func(c *Config) { c.MaxFormat = catalog.Format1 })
	status, answer := r.ask(r.nodes[0], r.desk(), http.MethodGet, "/v1/recordings", "")
	if status != http.StatusServiceUnavailable || !strings.Contains(answer, "cluster format 2") {
		t.Errorf("got %d %s", status, answer)
	}
}
