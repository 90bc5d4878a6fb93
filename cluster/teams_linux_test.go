package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// place is a channel and what it has, for a request to name.
type place struct {
	channel      string
	id           catalog.RecordingID
	delivery     model.ReplayID
	subscription catalog.SubscriptionID
	generation   catalog.Index // of its consumer
	port         int
}

func (p place) aeronChannel() string {
	return fmt.Sprintf("aeron:udp?endpoint=127.0.0.1:%d|alias=%s", p.port, p.channel)
}

func (p place) consumer() api.OnConsumer { return api.OnConsumer{Name: "k", Channel: p.channel} }

// reach is what a method concerns.
type reach int

const (
	oneChannel reach = iota
	// severalChannels is for a method that leaves hidden things out, or does nothing to them, in place of failing.
	severalChannels
	wholeCluster
)

// way is one way to call a method. A recording's id is the place's, and any other argument is zero unless args has
// one of its type.
type way struct {
	methods string
	reach   reach
	role    access.Role
	args    func(p place) []any
}

func with(values ...any) func(place) []any { return func(place) []any { return values } }

func naming[T any](build func(place) T) func(place) []any {
	return func(p place) []any { return []any{build(p)} }
}

// waysToCall must cover every method of the service that takes a caller. own is a place that the caller has.
func waysToCall(own place) []way {
	const read, write, admin = access.Read, access.Write, access.Admin
	at := api.At{Position: new(batch.Position(0))}
	byID := func(p place) client.Name { return client.Name{Text: fmt.Sprint(p.id)} }
	byName := func(p place) client.Name { return client.Name{Text: p.channel} }
	replay := func(query api.ReplayQuery) wire.ReplayOpen { return wire.ReplayOpen{Query: &query} }
	return []way{
		{"Describe NewestDay Position Segments PreviewRetention ReleasedFingerprints DescribeAeron AeronPositions",
			oneChannel, read, nil},
		{"ProducerReleased", oneChannel, read, with("p")},
		{"Lease", oneChannel, read, with(api.Lease{At: at, Name: "l"})},
		{"List", oneChannel, read, naming(func(p place) service.Listing {
			return service.Listing{Named: true, Filter: client.Filter{Channel: p.channel}}
		})},
		{"OpenReader", oneChannel, read, naming(byID)},
		{"OpenReader", oneChannel, read, naming(byName)},
		{"Preview", oneChannel, read, naming(func(p place) service.PreviewQuery {
			return service.PreviewQuery{Name: byName(p), Last: 1}
		})},
		{"OpenFrameReader", oneChannel, read, naming(func(p place) service.FrameRequest {
			return service.FrameRequest{Recording: p.id, Position: -1, Length: -1}
		})},
		{"Replay", oneChannel, read, naming(func(p place) wire.ReplayOpen { return replay(api.ReplayQuery{Recording: p.id}) })},
		{"Replay", oneChannel, read, naming(func(p place) wire.ReplayOpen {
			return replay(api.ReplayQuery{Recording: own.id, Channel: p.channel})
		})},
		{"Replay", oneChannel, read, naming(func(p place) wire.ReplayOpen {
			return wire.ReplayOpen{Resume: &api.ReplayRange{Recording: p.id}}
		})},
		{"OpenConsumer", oneChannel, read, naming(func(p place) api.OpenConsumer {
			return api.OpenConsumer{OnConsumer: p.consumer()}
		})},
		{"SetConsumer", oneChannel, read, naming(func(p place) api.SetConsumer {
			return api.SetConsumer{OnConsumer: api.OnConsumer{Name: "k", Recording: p.id}, Place: api.Place{Position: at.Position}}
		})},
		{"CommitConsumer", oneChannel, read, naming(func(p place) api.CommitConsumer {
			return api.CommitConsumer{Name: "k", Generation: p.generation, Place: api.Place{Position: at.Position}}
		})},
		{"CommitConsumers", severalChannels, read, naming(func(p place) api.CommitConsumers {
			commit := api.CommitConsumer{Name: "k", Generation: p.generation, Place: api.Place{Position: at.Position}}
			return api.CommitConsumers{Commits: []api.CommitConsumer{commit}}
		})},
		{"ResumeConsumer", oneChannel, read, func(p place) []any { return []any{byName(p), "k"} }},
		{"DeleteConsumer", oneChannel, read, naming(place.consumer)},
		{"HoldForConsumer", oneChannel, admin, naming(func(p place) api.HoldConsumer {
			return api.HoldConsumer{OnConsumer: p.consumer()}
		})},

		{"Stop Extend Roll RollDaily ExtendAeron SetAeronTail CommitAeronTail EndAeron StopAeron OpenFrameWriter",
			oneChannel, write, nil},
		{"Claim ReleaseProducer", oneChannel, write, with(api.Claim{Name: "p"})},
		{"SetHold ReleaseHold", oneChannel, write, with(api.Hold{At: at, Name: "h"})},
		{"Start", oneChannel, write, naming(func(p place) api.Start { return api.Start{Channel: p.channel} })},
		{"Start", oneChannel, write, naming(func(p place) api.Start {
			return api.Start{Channel: fmt.Sprintf("%s%d/book", api.SnapshotChannels, p.id)}
		})},
		{"Publish", oneChannel, write, naming(func(p place) wire.PublishOpen { return wire.PublishOpen{Recording: p.id} })},
		{"OpenUpload", oneChannel, write, naming(func(p place) service.UploadRequest {
			return service.UploadRequest{Name: byID(p)}
		})},
		{"Deliver", oneChannel, write, naming(func(p place) api.Deliver {
			return api.Deliver{Subscription: "s", Query: api.ReplayQuery{Recording: p.id}}
		})},
		{"RaiseBound", oneChannel, write, naming(func(p place) api.OnDelivery {
			return api.OnDelivery{At: at, ID: string(p.delivery)}
		})},
		{"SubscribeAeron", oneChannel, write, naming(func(p place) api.AeronSubscribe {
			return api.AeronSubscribe{Channel: p.aeronChannel(), Stream: stream + 1}
		})},
		{"SubscribeAeron", oneChannel, write, naming(func(p place) api.AeronSubscribe {
			return api.AeronSubscribe{Channel: own.aeronChannel(), Stream: stream + 2, Extends: p.id}
		})},
		{"UnsubscribeAeron", oneChannel, write, naming(func(p place) api.AeronUnsubscribe {
			return api.AeronUnsubscribe{ID: p.subscription}
		})},
		{"UnsubscribeAeron", oneChannel, write, naming(func(p place) api.AeronUnsubscribe {
			return api.AeronUnsubscribe{Channel: p.aeronChannel(), Stream: stream}
		})},

		{"Purge Retain Expose DeleteDetached AttachSegments Verify StopReplication TruncateAeron PurgeAeron " +
			"DetachAeronSegments PurgeAeronSegments DeleteDetachedAeron AttachAeronSegments", oneChannel, admin, nil},
		{"Truncate DetachSegments PurgeSegments", oneChannel, admin, with(at)},
		{"UpdateAeronChannel", oneChannel, admin, with("aeron:ipc")},
		{"Rename", oneChannel, admin, with(api.Rename{Channel: "own/renamed"})},
		{"Rename", oneChannel, admin, func(p place) []any { return []any{own.id, api.Rename{Channel: p.channel}} }},
		{"MigrateSegments", oneChannel, admin, with(api.Migrate{Source: own.id})},
		{"MigrateSegments", oneChannel, admin, func(p place) []any { return []any{own.id, api.Migrate{Source: p.id}} }},
		{"VerifyMany", oneChannel, admin, naming(func(p place) api.VerifyMany {
			return api.VerifyMany{Stretches: []api.Stretch{{Recording: own.id}, {Recording: p.id}}}
		})},

		{"List Channels Consumers Producers Replays Replications AeronSubscriptions DescribeAeronSubscriptions " +
			"Status Hello Preferred Site", severalChannels, read, nil},
		{"ListAeron", severalChannels, read, with(service.AeronListing{Limit: 1000})},
		{"FindLastAeron", severalChannels, read, with(service.AeronSearch{Session: 1, Stream: stream})},
		{"Events", severalChannels, read, with(service.EventQuery{After: new(catalog.EventNumber(0)), Progress: true})},
		{"TakeDelivery", severalChannels, write, with(api.Take{Subscription: "shared"})},
		{"FinishDelivery", severalChannels, write, naming(func(p place) api.OnDelivery {
			return api.OnDelivery{ID: string(p.delivery)}
		})},
		{"EndAeronSubscription", severalChannels, write, naming(func(p place) api.EndAeronSubscription {
			return api.EndAeronSubscription{ID: p.subscription}
		})},
		{"StopReplays", severalChannels, admin, with(api.StopReplays{All: true})},
		{"StopAeronReplays", severalChannels, admin, nil},

		{"Activity AeronProgress AwaitCatalog JoinAeron ReportAeron BeginAeronCopy Replicate AcceptLoss Successor " +
			"Transfer Prefer ClearPreference RemoveMember ReplaceMember Revoke Lead ReplayToMember BackUp ForgetColdStore " +
			"StartStandby Promote StopStandby CatchUpStandby ForgetStandby SiteStanding LeaseToStandby Yield SupplyStandby",
			wholeCluster, admin, nil},
	}
}

// teams is a cluster that wants credentials, with a channel that is hidden from every scoped caller.
type teams struct {
	*rig
	certs access.Folder
	// other is the team's own, for a request that names two places.
	secret, other place
	secretAeron   catalog.RecordingID // what the hidden subscription has recorded
	places        int
}

func newTeams(t *testing.T, members int, adjust ...func(*Config)) *teams {
	certs, nextYear := access.Folder(t.TempDir()), time.Now().AddDate(1, 0, 0)
	must(certs.Init(nextYear))
	secure := func(c *Config) {
		must(certs.Issue(access.Caller{Name: c.Name, Role: access.Member}, nil, nextYear))
		files := certs.Files(c.Name)
		c.TLSCert, c.TLSKey, c.TLSCA = files.Cert, files.Key, files.CA
	}
	r := &teams{rig: newRig(t, members, append(adjust, secure)...), certs: certs}
	for _, n := range r.nodes {
		r.await("the cluster's format", func() bool {
			return n.config.MaxFormat == catalog.Format1 || n.member.service.Store.Applied().Format() >= catalog.Format2
		})
	}
	return r
}

func holder(grants string) service.Caller {
	return service.Caller{Caller: must(access.ParseGrants(grants, access.Anyone)).Holder("team")}
}

// newPlace makes a channel with a recording, a delivery, a consumer and an Aeron subscription.
func (r *teams) newPlace(owner string) place {
	r.places++
	s, p := r.service(), place{channel: fmt.Sprintf("%s/c%d", owner, r.places), port: r.places}
	p.id = must(r.client.Start(r.ctx, p.channel, 1, client.StartOptions{})).ID
	deliver := api.Deliver{Subscription: "shared", Query: api.ReplayQuery{Recording: p.id}}
	p.delivery = must(r.leader().member.service.Deliver(r.ctx, admin, deliver)).ID
	p.subscription = must(s.SubscribeAeron(r.ctx, admin, api.AeronSubscribe{Channel: p.aeronChannel(), Stream: stream}))
	maker := service.Caller{Caller: access.Caller{Name: "team", Role: access.Admin}}
	opening := api.OpenConsumer{OnConsumer: p.consumer()}
	p.generation = must(r.leader().member.service.OpenConsumer(r.ctx, maker, opening)).Generation
	return p
}

// call returns all that a method answers, as text, and its error.
func (r *teams) call(name string, w way, caller service.Caller, p place) (string, error) {
	method := reflect.ValueOf(r.service()).MethodByName(name)
	given := []any{r.ctx, caller, p.id}
	if w.args != nil {
		given = append(given, w.args(p)...)
	}
	var args []reflect.Value
	for wanted := range method.Type().Ins() {
		arg := reflect.Zero(wanted)
		for _, value := range given {
			if reflect.TypeOf(value).AssignableTo(wanted) {
				arg = reflect.ValueOf(value)
			}
		}
		args = append(args, arg)
	}
	results := method.Call(args)
	if err, failed := results[len(results)-1].Interface().(error); failed {
		return fmt.Sprintf("%s %d %v", fault.From(err, "").Code, control.CodeOf(err), err), err
	}
	answer := results[0].Interface()
	switch opened := answer.(type) {
	case iter.Seq[model.Recording]:
		answer = slices.Collect(opened)
	case *service.Upload:
		must(opened.Send(r.ctx, noInput{}))
	case interface{ Close() }:
		opened.Close()
	}
	return string(must(json.Marshal(answer))), nil
}

func TestEveryMethodWithEveryRoleInsideAndOutsideItsChannels(t *testing.T) {
	t.Parallel()
	r := newTeams(t, 1, func(c *Config) { c.MaxReplays = 1000 }) // each place has a delivery
	r.secret = r.newPlace("secret")
	r.fillSecret()
	r.other = r.newPlace("own")

	untried := map[string]bool{}
	for method := range reflect.TypeFor[*service.Service]().Methods() {
		untried[method.Name] = slices.Contains(slices.Collect(method.Type.Ins()), reflect.TypeFor[service.Caller]())
	}
	for i, w := range waysToCall(place{}) {
		for name := range strings.FieldsSeq(w.methods) {
			untried[name] = false
			r.try(name, i)
		}
	}
	for name, missed := range untried {
		if missed {
			t.Errorf("nothing says whom %s may serve; add it to waysToCall", name)
		}
	}
}

// fillSecret gives the hidden channel an entry in every list.
func (r *teams) fillSecret() {
	publisher := must(r.client.Publisher(r.ctx, r.secret.id, client.PublisherOptions{Name: "secret-producer"}))
	r.Cleanup(func() { _ = publisher.Close(r.ctx) })
	must(publisher.Publish(r.ctx, []byte("secret")))
	r.secretAeron = must(r.service().JoinAeron(r.ctx, admin, joining(r.secret.subscription, 1, 0)))
	reader := must(r.client.Replay(r.ctx, r.secret.id, client.ReplayOptions{Follow: true}))
	r.Cleanup(reader.Close)
}

// try calls a method as each role: on what is hidden, on what is absent, and last on what is the caller's own.
func (r *teams) try(name string, index int) {
	w, inside := waysToCall(r.other)[index], r.other
	if w.reach == oneChannel || name == "TakeDelivery" {
		inside = r.newPlace("own") // since the method may use it up
	}
	absent := place{channel: "secret/c0", id: 900001, delivery: "900002", subscription: 900003, port: 60000}
	absent.generation = 1
	before := r.secretState()
	for role := access.Read; role <= access.Admin; role++ {
		caller := holder(role.String() + ":own/*")
		what := fmt.Sprintf("%s (way %d) with the role %s", name, index, role)
		hidden, refusal := r.call(name, w, caller, r.secret)
		if w.reach == wholeCluster || role < w.role && name != "Purge" { // a writer may purge a snapshot
			_, err := r.call(name, w, caller, inside)
			if !errors.Is(refusal, fault.Forbidden) || !errors.Is(err, fault.Forbidden) {
				r.Errorf("%s gave %s outside and %v inside, and should be forbidden", what, hidden, err)
			}
			continue
		}
		if w.reach == severalChannels {
			r.checkLeftOut(what, hidden, refusal)
			continue
		}
		missing, _ := r.call(name, w, caller, absent)
		if refusal == nil || blanked(hidden, r.secret) != blanked(missing, absent) {
			r.Errorf("%s gave %s for what is hidden, and %s for what is absent", what, hidden, missing)
		}
		if role >= w.role {
			r.tryInside(name, w, role, inside, blanked(hidden, r.secret))
		}
	}
	equal(r.rig, "the hidden channel after "+name, r.secretState(), before)
}

func (r *teams) tryInside(name string, w way, role access.Role, inside place, outside string) {
	if role == w.role && role > access.Read {
		// Its highest role is enough, but that is for other channels.
		mixed := holder(fmt.Sprintf("%s:own/*,admin:elsewhere", role-1))
		if got, err := r.call(name, w, mixed, inside); !errors.Is(err, fault.Forbidden) {
			r.Errorf("%s with the role %s on the channel gave %s, and should be forbidden", name, role-1, got)
		}
	}
	if name == "Publish" || name == "Replay" {
		return // they need a connection, which the tests of the doors give them
	}
	got, err := r.call(name, w, holder(role.String()+":own/*"), inside)
	// A lesser role has had its turn, and may have removed what the request names.
	takenForHidden := role == w.role && blanked(got, inside) == outside
	if errors.Is(err, fault.Forbidden) || takenForHidden {
		r.Errorf("%s with the role %s gave %s on its own channel", name, role, got)
	}
}

func (r *teams) checkLeftOut(what, answer string, err error) {
	mentions := regexp.MustCompile(fmt.Sprintf(`secret|(?i)"(recording|id)":(%d|%d)\b|^%[2]d$`, r.secret.id, r.secretAeron))
	if err != nil || mentions.MatchString(answer) {
		r.Errorf("%s gave %.2000s", what, answer)
	}
}

// secretState is all that the catalog has of the hidden channel.
func (r *teams) secretState() string {
	c := r.service().Store.Applied()
	subscription, _ := c.Subscription(r.secret.subscription)
	recordings := slices.Collect(c.Recordings.OfChannel(r.secret.channel))
	return string(must(json.Marshal([]any{recordings, subscription, c.Deliveries[0], c.Consumers.Opened(r.secret.generation)})))
}

// blanked takes out of an answer what the request itself has named.
func blanked(answer string, p place) string {
	named := fmt.Sprintf(`%s|\b(recording|replay|subscription|tapedeck\.snapshot)[ /](%d|%s|%d)\b`,
		p.channel, p.id, p.delivery, p.subscription)
	return regexp.MustCompile(named).ReplaceAllString(answer, "…")
}

type noInput struct{}

func (noInput) Next() ([]byte, error) { return nil, io.EOF }
