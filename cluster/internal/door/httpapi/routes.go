package httpapi

import (
	"net/http"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// The paths that only HTTP has. Package api has those that the Go client uses too.
const (
	pagePath     = "/{$}"
	healthPath   = "/healthz"
	readyPath    = "/readyz"
	metricsPath  = "/metrics"
	profilesPath = "/debug/pprof/"
	messagesPath = api.RecordingPath + "/messages"
)

// route is one method and path.
type route struct {
	method, path string
	// role is the least that may use it. The gate refuses any lesser caller before a body is read or
	// passed on, and the service's method checks again, as it does for every door.
	role       access.Role
	answeredBy peer.Answerer
	handle     handler
}

// handler serves a request, or returns an error without having written anything.
type handler func(*Door, http.ResponseWriter, *http.Request) error

func (r route) pattern() string { return r.method + " " + r.path }

func (r route) betweenMembers() bool { return strings.HasPrefix(r.path, api.PeerPrefix) }

// routes is the table of all that the door serves.
func (d *Door) routes() []route {
	type on = *service.Service
	const (
		get, post                = http.MethodGet, http.MethodPost
		anyone, read, write      = access.Anyone, access.Read, access.Write
		admin, member            = access.Admin, access.Member
		starting, anyOne, leader = peer.EvenWhileStarting, peer.AnyMember, peer.TheLeader
	)
	routes := []route{
		{get, healthPath, anyone, starting, (*Door).serveHealth},
		{get, readyPath, anyone, anyOne, (*Door).serveReady},
		{get, metricsPath, read, starting, (*Door).serveMetrics},
		{get, pagePath, read, starting, (*Door).servePage},
		{get, profilesPath, admin, starting, (*Door).serveProfile},
		{get, api.HelloPath, read, starting, (*Door).serveHello},
		{get, api.StatusPath, read, anyOne, plain(on.Status)},

		{get, api.RecordingsPath, read, leader, (*Door).serveRecordings},
		{post, api.RecordingsPath, write, leader, withBody(on.Start)},
		{get, api.RecordingPath, read, leader, plainOnRecording(on.Describe)},
		{get, api.PositionPath, read, leader, withQueryOnRecording(decodeMoment, on.Position)},
		{post, api.StopPath, write, leader, withBodyOnRecording(on.Stop)},
		{post, api.ExtendPath, write, leader, withBodyOnRecording(on.Extend)},
		{post, api.RollPath, write, leader, withBodyOnRecording(on.Roll)},
		{post, api.DailyPath, write, leader, withBodyOnRecording(on.RollDaily)},
		{get, api.NewestDayPath, read, leader, plainOnRecording(on.NewestDay)},
		{post, api.RenamePath, admin, leader, withBodyOnRecording(on.Rename)},
		{post, api.ExposePath, admin, leader, withBodyOnRecording(on.Expose)},
		{post, api.TruncatePath, admin, leader, withBodyOnRecording(on.Truncate)},
		{post, api.PurgePath, admin, leader, withBodyOnRecording(on.Purge)}, // or write: see gate.admit
		{post, api.VerifyPath, admin, leader, withBodyOnRecording(on.Verify)},
		{post, api.VerifyManyPath, admin, leader, withBody(on.VerifyMany)},

		{post, api.ClaimPath, write, leader, withBodyOnRecording(on.Claim)},
		{post, api.ReleaseProducerPath, write, leader, withBodyOnRecording(on.ReleaseProducer)},
		{get, api.ProducerReleasedPath, read, leader, withQueryOnRecording(decodeName, on.ProducerReleased)},
		{get, api.FingerprintsPath, read, leader, plainOnRecording(on.ReleasedFingerprints)},
		{post, api.ExtendAeronPath, write, leader, withBodyOnRecording(on.ExtendAeron)},
		{post, api.AeronTailPath, write, leader, withBodyOnRecording(on.SetAeronTail)},
		{get, api.PublishPath, write, anyOne, stream(on.Publish)},
		{post, messagesPath, write, anyOne, (*Door).serveUpload},
		{get, api.ReplayPath, read, anyOne, stream(on.Replay)},
		{get, messagesPath, read, anyOne, (*Door).serveDownload},

		{get, api.RetentionPath, read, leader, withQueryOnRecording(decodeLimits, on.PreviewRetention)},
		{post, api.RetentionPath, admin, leader, withBodyOnRecording(on.Retain)},
		{post, api.SetHoldPath, write, leader, withBodyOnRecording(on.SetHold)},
		{post, api.ReleasePath, write, leader, withBodyOnRecording(on.ReleaseHold)},
		{post, api.LeasePath, read, leader, withBodyOnRecording(on.Lease)},

		{get, api.SegmentsPath, read, leader, plainOnRecording(on.Segments)},
		{post, api.DetachPath, admin, leader, withBodyOnRecording(on.DetachSegments)},
		{post, api.PurgeSegmentsPath, admin, leader, withBodyOnRecording(on.PurgeSegments)},
		{post, api.DeleteDetachedPath, admin, leader, withBodyOnRecording(on.DeleteDetached)},
		{post, api.AttachPath, admin, leader, withBodyOnRecording(on.AttachSegments)},
		{post, api.MigratePath, admin, leader, withBodyOnRecording(on.MigrateSegments)},

		{get, api.ChannelsPath, read, leader, withQuery(decodeChannelQuery, on.Channels)},
		{get, api.PreviewPath, read, anyOne, withQuery(decodePreviewQuery, on.Preview)},
		{get, api.ConsumersPath, read, leader, withQuery(decodeConsumersChannel, on.Consumers)},
		{post, api.OpenConsumerPath, read, leader, withBody(on.OpenConsumer)},
		{post, api.CommitConsumerPath, read, leader, withBody(on.CommitConsumer)},
		{post, api.CommitConsumersPath, read, leader, withBody(on.CommitConsumers)},
		{post, api.SetConsumerPath, read, leader, withBody(on.SetConsumer)},
		{post, api.DeleteConsumerPath, read, leader, withBody(on.DeleteConsumer)},
		{post, api.HoldConsumerPath, admin, leader, withBody(on.HoldForConsumer)},

		{get, api.EventsPath, read, leader, withQuery(decodeEventQuery, on.Events)},
		{get, api.ProducersPath, read, leader, plain(on.Producers)},
		{get, api.ReplaysPath, read, leader, plain(on.Replays)},
		{post, api.StopReplaysPath, admin, leader, withBody(on.StopReplays)},
		{post, api.DeliverPath, write, leader, withBody(on.Deliver)},
		{post, api.TakePath, write, leader, withBody(on.TakeDelivery)},
		{post, api.BoundPath, write, leader, withBody(on.RaiseBound)},
		{post, api.FinishPath, write, leader, withBody(on.FinishDelivery)},

		{get, api.ReplicationsPath, read, leader, (*Door).serveReplications},
		{post, api.ReplicationsPath, admin, leader, withBody(on.Replicate)},
		{post, api.StopReplicationPath, admin, leader, withBodyOnRecording(on.StopReplication)},

		{get, api.StandbyPath, read, leader, plain(on.Site)},
		{post, api.StartStandbyPath, admin, leader, withBody(on.StartStandby)},
		{post, api.PromotePath, admin, leader, withBody(on.Promote)},
		{post, api.StopStandbyPath, admin, leader, withBody(on.StopStandby)},
		{post, api.CatchUpStandbyPath, admin, leader, withBody(on.CatchUpStandby)},
		{post, api.ForgetStandbyPath, admin, leader, withBody(on.ForgetStandby)},
		{get, api.StandingPath, admin, leader, plain(on.SiteStanding)},
		{post, api.StandbyLeasePath, admin, leader, withBody(on.LeaseToStandby)},
		{post, api.YieldPath, admin, leader, withBody(on.Yield)},
		{get, api.SupplyPath, admin, anyOne, stream(on.SupplyStandby)},

		{get, api.AeronSubscriptionsPath, read, leader, plain(on.DescribeAeronSubscriptions)},
		{post, api.EndAeronSubscriptionPath, write, leader, withBody(on.EndAeronSubscription)},

		{get, api.SuccessorPath, admin, leader, plain(on.Successor)},
		{post, api.TransferPath, admin, leader, withBody(on.Transfer)},
		{get, api.PreferPath, read, leader, plain(on.Preferred)},
		{post, api.PreferPath, admin, leader, withBody(on.Prefer)},
		{post, api.ClearPreferPath, admin, leader, withBody(on.ClearPreference)},
		{post, api.RemoveMemberPath, admin, leader, withBody(on.RemoveMember)},
		{post, api.ReplaceMemberPath, admin, leader, withBody(on.ReplaceMember)},
		{post, api.AcceptLossPath, admin, leader, withBody(on.AcceptLoss)},
		{post, api.RevokePath, admin, leader, withBody(on.Revoke)},
		{post, api.BackupPath, admin, leader, withBody(on.BackUp)},
		{post, api.ForgetBackupPath, admin, leader, withBody(on.ForgetColdStore)},

		{get, api.RaftPath, member, anyOne, (*Door).serveRaft},
		{get, api.FollowPath, member, anyOne, stream(on.Lead)},
		{get, api.PeerReplayPath, member, anyOne, stream(on.ReplayToMember)},
		{get, api.StagedPath, member, anyOne, (*Door).serveStaged},
	}
	for _, call := range d.Calls.Endpoints() {
		routes = append(routes, route{post, call.Path, member, call.AnsweredBy, asIs(call.Handler)})
	}
	return routes
}

// serve refuses a request that the route cannot take now, and then has it answered here or by the leader.
func (d *Door) serve(route route, w http.ResponseWriter, r *http.Request) error {
	if err := checkParameters(route, r); err != nil {
		hangUpSoon(w)
		return err
	}
	if route.answeredBy != peer.EvenWhileStarting && d.parts.Load() == nil {
		return d.Seat.ErrStarting()
	}
	if route.answeredBy == peer.TheLeader {
		return d.onLeader(route.handle, w, r)
	}
	return route.handle(d, w, r)
}

// hangUpSoon comes before a refusal, so that it does not wait for a body that comes slowly.
func hangUpSoon(w http.ResponseWriter) {
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
}
