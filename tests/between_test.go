package tests

// These tests put something between a client and the members: a load balancer, a port forward, a slow link or a
// firewall.

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/transport"
)

// beforeRedial is a timeout that runs out before a publisher would connect anew in any case.
const beforeRedial = 4500 * time.Millisecond

// onlyThrough is a network on which packets to any address but one vanish.
type onlyThrough string

func (open onlyThrough) Dial(ctx context.Context, address string) (net.Conn, error) {
	if address != string(open) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func clientThrough(t *testing.T, address string, options client.Options) *client.Client {
	options.Dialer = onlyThrough(address)
	c := succeeds(client.New([]string{address}, options))(t)
	t.Cleanup(c.Close)
	return c
}

func withClients(f harness.Flow) bool { return !harness.BetweenMembers(f) }

// readUpTo insists on the producer's messages in order, as far as they are acknowledged.
func readUpTo(t *testing.T, reader *client.Reader, p *harness.Producer) {
	t.Helper()
	for end := p.End(); reader.Cursor().Position < end; {
		message := succeeds(reader.Next(t.Context()))(t)
		if want := p.Message(int(message.Position)); !bytes.Equal(message.Data, want) {
			t.Fatalf("position %d holds %.40q, want %.40q", message.Position, message.Data, want)
		}
	}
}

func useEverything(t *testing.T, c *harness.Cluster, outside *client.Client) {
	ctx := t.Context()
	id := succeeds(outside.Start(ctx, "orders", 1, client.StartOptions{}))(t).ID
	p := c.Producer(id, harness.Load{Client: outside}).Send(100)
	for _, m := range c.Members {
		reader := succeeds(outside.Replay(ctx, id, client.ReplayOptions{Member: m.Name, Follow: true}))(t)
		readUpTo(t, reader, p)
		replays := succeeds(outside.Replays(ctx))(t)
		if !slices.ContainsFunc(replays, func(r client.Replay) bool { return r.Member == m.Name }) {
			t.Errorf("a reader asked for %s, and the replays are %+v", m.Name, replays)
		}
		reader.Close()
	}

	follower := succeeds(outside.Replay(ctx, id, client.ReplayOptions{Follow: true}))(t)
	defer follower.Close()
	readUpTo(t, follower, p)
	succeeds(outside.SaveSnapshot(ctx, id, "book", follower.Cursor(), strings.NewReader("state")))(t)
	snapshot := succeeds(outside.LoadSnapshot(ctx, id, "book"))(t)
	if state := succeeds(io.ReadAll(snapshot))(t); string(state) != "state" {
		t.Errorf("the snapshot holds %q", state)
	}
	succeeds(outside.TransferLeader(ctx, ""))(t)
	readUpTo(t, follower, p.Send(100))
	if status := succeeds(outside.Status(ctx))(t); len(status.Members) != len(c.Members) {
		t.Errorf("the status is %+v", status)
	}
	p.Stop()
	c.Intact(p)
}

func TestOneAddressServesEveryOperation(t *testing.T) {
	t.Parallel()
	t.Run("a port forward to a follower", func(t *testing.T) {
		t.Parallel()
		c := harness.New(t, harness.Options{})
		useEverything(t, c, clientThrough(t, c.Balancer(c.Others(c.Leader())[0]), client.Options{}))
	})
	t.Run("a balancer with TLS", func(t *testing.T) {
		t.Parallel()
		c, f := securedCluster(t, 3)
		harness.Start(c.Members...)
		c.WaitHealthy()
		admin := client.Options{TLS: trusting(f), Token: strings.TrimSpace(f.read("ops.token"))}
		useEverything(t, c, clientThrough(t, c.Balancer(c.Members...), admin))
	})
}

func TestARelayLendsTheCallerNoRights(t *testing.T) {
	t.Parallel()
	c, f := securedCluster(t, 3)
	f.run("token", "viewer", "--role", "read")
	f.run("token", "app", "--role", "write")
	harness.Start(c.Members...)
	c.WaitHealthy()
	id, forward := c.Record("orders", client.StartOptions{}), c.Balancer(c.Others(c.Leader())[0])
	as := func(name string) *client.Client {
		return clientThrough(t, forward, client.Options{TLS: trusting(f), Token: strings.TrimSpace(f.read(name + ".token"))})
	}
	isRefused(as("viewer").Publisher(t.Context(), id, client.PublisherOptions{}))(t, client.ErrForbidden, "write")
	app := as("app")
	succeeds(app.Stop(t.Context(), id))(t)
	isRefused(0, app.Purge(t.Context(), id))(t, client.ErrForbidden, "admin")

	// With an escaped slash, a path is no route and needs only the role read, yet it decodes to that of a stream.
	dialer := &transport.Dialer{TLS: trusting(f), Token: strings.TrimSpace(f.read("viewer.token")), Relay: true}
	status := succeeds(app.Status(t.Context()))(t)
	leads := slices.IndexFunc(status.Members, func(m client.Member) bool { return m.Name == status.Leader })
	to := transport.Target{Address: forward}
	to.Cluster, to.Member = status.ClusterID, status.Members[leads].ID
	isRefused(dialer.Open(t.Context(), to, "/v1/streams%2Fpublish"))(t, client.ErrInvalid, "no route")
}

func TestClientsBehindABalancerRideOutFaultsOfAnyMember(t *testing.T) {
	t.Parallel()
	c, ctx := harness.New(t, harness.Options{Proxied: true}), t.Context()
	id := c.Record("orders", client.StartOptions{})
	outside := clientThrough(t, c.Balancer(c.Members...), client.Options{})
	p := c.Producer(id, harness.Load{Client: outside}).Send(10)
	follower := succeeds(outside.Replay(ctx, id, client.ReplayOptions{Follow: true}))(t)
	defer follower.Close()

	for name, fault := range map[string]func(*harness.Member) (undo func()){
		"killed":   func(m *harness.Member) func() { m.Kill(); return m.Start },
		"frozen":   func(m *harness.Member) func() { m.Freeze(); return m.Thaw },
		"isolated": func(m *harness.Member) func() { return c.Isolate(m) },
	} {
		for _, leads := range []bool{true, false} {
			victim := c.Leader()
			if !leads {
				victim = c.Others(victim)[0]
			}
			undo := fault(victim)
			began := time.Now()
			p.Send(10)
			sent := time.Now()
			readUpTo(t, follower, p)
			read := time.Now()
			succeeds(outside.Describe(ctx, id))(t)
			t.Logf("%s, leader %t: publishing took %v, then reading %v, then a call %v",
				name, leads, sent.Sub(began), read.Sub(sent), time.Since(read))
			undo()
			c.WaitHealthy()
		}
	}
	p.Stop()
	c.Intact(p)
}

func TestReplicationFromBehindABalancer(t *testing.T) {
	t.Parallel()
	source, backup := harness.New(t, harness.Options{Proxied: true}), harness.New(t, harness.Options{Members: 1})
	original, balancer := source.Record("orders", client.StartOptions{}), source.Balancer(source.Members...)
	leader := source.Leader()
	p := source.Producer(original, harness.Load{Client: clientThrough(t, balancer, client.Options{})}).Send(100)
	release := source.Hold(withClients)
	operator := backup.Client()
	options := client.ReplicateOptions{Source: []string{balancer}, Channel: "orders", Follow: true}
	id := succeeds(operator.Replicate(t.Context(), options))(t).ID
	leader.Kill()
	p.Send(100).Stop()
	awaitCopy(t, operator, id, "the copy to catch up", func(r client.Recording) bool { return r.End == p.End() })
	release()
	sameCopy(t, source, original, backup, id)
}

func TestReplicationFromASourceWhoseAdvertisedAddressMeansAnotherHostHere(t *testing.T) {
	t.Parallel()
	source, backup := harness.New(t, harness.Options{Members: 1, Unstarted: true}), harness.New(t, harness.Options{Members: 1})
	hidden := source.Members[0]
	hidden.Flags = append(hidden.Flags, "--advertise", backup.Members[0].Address)
	hidden.Start()
	p := source.Producer(source.Record("orders", client.StartOptions{}), harness.Load{}).Send(10)
	p.Stop()
	operator := backup.Client()
	options := client.ReplicateOptions{Source: []string{hidden.Listen}, Channel: "orders", Follow: true}
	id := succeeds(operator.Replicate(t.Context(), options))(t).ID
	awaitCopy(t, operator, id, "the copy to catch up", func(r client.Recording) bool { return r.End == p.End() })
}

func TestAPublisherUsesARelayOnlyWhileItCannotReachTheLeader(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id, leader := c.Record("orders", client.StartOptions{}), c.Leader()
	relay := c.Others(leader)[0]
	release := c.CutClients(leader)
	outside := succeeds(client.New([]string{relay.Address}, client.Options{Timeout: beforeRedial}))(t)
	t.Cleanup(outside.Close)
	p := c.Producer(id, harness.Load{Client: outside}).Send(10)
	relayed := succeeds(outside.Producers(t.Context()))(t)
	release()
	harness.Eventually(t, "the publisher to connect anew", func() error {
		_, _ = outside.Status(t.Context()) // which greets the members
		now, err := outside.Producers(t.Context())
		if err == nil && (len(now) != 1 || now[0].Address == relayed[0].Address) {
			err = fmt.Errorf("the producers are %+v", now)
		}
		return err
	})
	p.Send(10)
	c.CutClients(leader)
	p.Send(10).Stop()
	c.Heal()
	c.Intact(p)
}

// Each transfer takes twice the client's timeout.
func TestBytesOnTheirWayAreProgress(t *testing.T) {
	t.Parallel()
	const rate, timeout = 150 << 10, 2 * time.Second
	c, ctx := harness.New(t, harness.Options{Members: 1, Proxied: true}), t.Context()
	id, impatient := c.Record("orders", client.StartOptions{}), c.ClientWithTimeout(timeout)
	p := c.Producer(id, harness.Load{Client: impatient, Size: 4 * rate})
	c.Throttle(func(f harness.Flow) bool { return strings.HasPrefix(f.Path, "/v1/streams/") }, rate)
	p.Send(1).Stop()
	reader := succeeds(impatient.Replay(ctx, id, client.ReplayOptions{}))(t)
	defer reader.Close()
	readUpTo(t, reader, p)
}

func TestAClientFindsTheConnectionsThatAFirewallHasForgotten(t *testing.T) {
	t.Parallel()
	c, ctx := harness.New(t, harness.Options{Proxied: true}), t.Context()
	id, impatient := c.Record("orders", client.StartOptions{}), c.ClientWithTimeout(beforeRedial)
	p := c.Producer(id, harness.Load{Client: impatient}).Send(1)
	reader := succeeds(impatient.Replay(ctx, id, client.ReplayOptions{Follow: true}))(t)
	defer reader.Close()
	for _, step := range []struct {
		what string
		do   func()
	}{
		{"publishing", func() { p.Send(1) }},
		{"reading", func() { readUpTo(t, reader, p) }},
		{"a query", func() { succeeds(impatient.Describe(ctx, id))(t) }},
		{"a change", func() { succeeds(impatient.Start(ctx, "ticks", 1, client.StartOptions{}))(t) }},
		{"status", func() { succeeds(impatient.Status(ctx))(t) }},
		{"opening a reader", func() { succeeds(impatient.Replay(ctx, id, client.ReplayOptions{}))(t).Close() }},
	} {
		succeeds(impatient.Status(ctx))(t) // so that there are kept connections to forget
		c.ForgetConnections(withClients)
		began := time.Now()
		step.do()
		t.Logf("%s took %v", step.what, time.Since(began))
	}
	c.Heal()
	p.Stop()
	c.Intact(p)
}
