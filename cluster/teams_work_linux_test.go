package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// onlyTo takes every connection to one address, as a port forward does.
type onlyTo string

func (to onlyTo) Dial(ctx context.Context, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", string(to))
}

func TestATeamDoesItsWorkAndSeesNoOtherThroughARelay(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 3)
	ctx, options, leader := r.ctx, r.desk(), r.leader()
	follower := r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n != leader })]
	options.Dialer = onlyTo(follower.config.Listen)
	desk, eur := r.clientAt(follower, options), client.Name{Text: "fx/eur"}
	secret, prices := r.channelWith("secret", "secret"), r.channelWith("ref/prices", "price")

	first := must(desk.Start(ctx, eur.Text, 1, client.StartOptions{})).ID
	publisher := must(desk.Publisher(ctx, first, client.PublisherOptions{}))
	defer publisher.Close(ctx)
	must(publisher.Publish(ctx, []byte("monday")))
	today := must(desk.RollChannel(ctx, eur)).ID
	r.ok(r.client.Purge(ctx, first)) // its id still names the chain, and the snapshots
	must(publisher.Publish(ctx, []byte("tuesday")))
	consumer := must(desk.Consume(ctx, eur, "risk", client.ConsumeOptions{}))
	defer consumer.Close()
	equal(r.rig, "the message", string(must(consumer.Next(ctx)).Data), "tuesday")
	r.ok(consumer.Commit(ctx))
	must(desk.Hold(ctx, today, "audit", 1))
	must(desk.SaveSnapshot(ctx, today, "book", consumer.Cursor(), strings.NewReader("state")))
	must(desk.LoadSnapshot(ctx, today, "book")).Close()

	var names []string
	for _, channel := range must(desk.Channels(ctx, "")) {
		names = append(names, channel.Name)
	}
	equal(r.rig, "the channels", fmt.Sprint(names), "[fx/eur ref/prices]")
	busiest, more, err := desk.BusiestChannels(ctx, "", 2)
	if err != nil || len(busiest) != 2 || more {
		t.Errorf("the busiest are %+v, with more %v: %v", busiest, more, err)
	}
	for _, n := range r.nodes {
		from := client.ReplayOptions{Member: n.config.Name}
		r.is("a relayed replay", errOf(desk.Replay(ctx, secret, from)), client.ErrNotFound)
	}
	r.is("a relayed publisher", errOf(desk.Publisher(ctx, secret, client.PublisherOptions{})), client.ErrNotFound)
	r.is("a relayed roll", errOf(desk.Roll(ctx, prices)), client.ErrForbidden)

	// These are what the page asks for.
	for path, want := range map[string]int{
		"/":                                                    http.StatusOK,
		"/v1/channels?order=busiest&search=e":                  http.StatusOK,
		"/v1/recordings?channel=secret":                        http.StatusOK,
		"/v1/channels/preview?channel=fx/eur":                  http.StatusOK,
		"/v1/channels/preview?channel=secret":                  http.StatusNotFound,
		"/v1/channels/preview?recording=" + fmt.Sprint(secret): http.StatusNotFound,
	} {
		status, answer := r.askUntilAnswered(follower, options, http.MethodGet, path, "")
		if status != want || status == http.StatusOK && strings.Contains(answer, "secret") {
			t.Errorf("%s gave %d %.500s", path, status, answer)
		}
	}
}

func TestAPurgedIDAndAnothersTagLeadIntoNoHiddenChain(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 1)
	s, ctx, team := r.service(), r.ctx, holder(deskGrants)
	secret, own := r.channelWith("secret", "secret"), r.channelWith("fx/eur", "mine")
	must(r.client.Roll(ctx, secret)) // so that the team's id lies among those of the hidden days
	must(r.client.Stop(ctx, own))
	r.ok(r.client.Purge(ctx, own))
	tag := s.Store.Applied().Recordings.Get(secret).Tag

	resumed := wire.ReplayOpen{Resume: &api.ReplayRange{Recording: own, Tag: tag, Until: 1}}
	r.is("a resumed replay", s.Replay(ctx, team, nil, resumed), client.ErrNotFound)
	r.is("a producer", s.Publish(ctx, team, nil, wire.PublishOpen{Recording: own, Tag: tag}), client.ErrNotFound)
}

func TestAProducersNameIsNotTakenByAHiddenChannel(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 1)
	s, ctx, team := r.service(), r.ctx, holder(deskGrants)
	unique := func(channel string) api.Start { return api.Start{Channel: channel, Producer: "import", Unique: true} }
	must(s.Start(ctx, admin, unique("secret")))
	must(s.Start(ctx, team, unique("fx/eur")))
	r.is("a second time", errOf(s.Start(ctx, team, unique("fx/eur"))), client.ErrConflict)
	r.is("for one who sees all", errOf(s.Start(ctx, admin, unique("other"))), client.ErrConflict)
}

func TestATeamsMetricsCountItsOwnConsumers(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 1)
	r.channelWith("secret", "secret")
	r.channelWith("fx/eur", "mine")
	options := r.desk()
	r.await("one idle consumer, with its lag", func() bool {
		_, answer := r.ask(r.nodes[0], options, http.MethodGet, "/metrics", "")
		return strings.Contains(answer, `tapedeck_consumers{state="idle"} 1`) &&
			strings.Contains(answer, `tapedeck_consumers{state="running"} 0`) &&
			strings.Contains(answer, `tapedeck_consumer_lag_messages{channel="fx/eur",consumer="of-mine",stream="1"} 1`)
	})
}
