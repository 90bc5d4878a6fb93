package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// leaderWait is how long a request waits for this member to get a leader, or to finish taking over.
	leaderWait = time.Second
	// maxPeerRequest covers a request about every active recording.
	maxPeerRequest  = 64 << 20
	forwardedHeader = "Tapedeck-Forwarded"
)

type route struct {
	method, path string
	handler      http.Handler
}

func (m *member) routeTable() []route {
	const get, post = http.MethodGet, http.MethodPost
	return append([]route{
		{get, api.StatusPath, local(m, m.status)},

		{get, api.RecordingsPath, led(m, (*epoch).list)},
		{post, api.RecordingsPath, led(m, (*epoch).start)},
		{get, api.RecordingPath, led(m, (*epoch).describe)},
		{post, api.StopPath, led(m, (*epoch).stop)},
		{post, api.ExtendPath, led(m, (*epoch).extend)},
		{post, api.TruncatePath, led(m, (*epoch).truncate)},
		{post, api.PurgePath, led(m, (*epoch).purge)},
		{post, api.ClaimPath, led(m, (*epoch).claim)},
		{post, api.VerifyPath, led(m, (*epoch).verify)},
		{post, api.RenamePath, led(m, (*epoch).rename)},
		{post, api.RetentionPath, led(m, (*epoch).setRetention)},
		{get, api.RetentionPath, led(m, (*epoch).previewRetention)},
		{post, api.LeasePath, led(m, (*epoch).lease)},
		{post, api.SetHoldPath, led(m, (*epoch).setHold)},
		{post, api.ReleasePath, led(m, (*epoch).releaseHold)},
		{get, api.PositionPath, led(m, (*epoch).position)},
		{get, api.SegmentsPath, led(m, (*epoch).segments)},
		{post, api.DetachPath, led(m, (*epoch).detachSegments)},
		{post, api.PurgeSegmentsPath, led(m, (*epoch).purgeSegments)},
		{post, api.DeleteDetachedPath, led(m, (*epoch).deleteDetached)},
		{post, api.AttachPath, led(m, (*epoch).attachSegments)},
		{post, api.MigratePath, led(m, (*epoch).migrateSegments)},

		{get, api.EventsPath, led(m, (*epoch).events)},
		{get, api.ProducersPath, led(m, (*epoch).producers)},
		{get, api.ReplaysPath, led(m, (*epoch).replays)},
		{post, api.StopReplaysPath, led(m, (*epoch).stopReplays)},
		{post, api.DeliverPath, led(m, (*epoch).deliver)},
		{post, api.TakePath, led(m, (*epoch).takeDelivery)},
		{post, api.BoundPath, led(m, (*epoch).raiseBound)},
		{post, api.FinishPath, led(m, (*epoch).finishDelivery)},
		{get, api.ReplicationsPath, led(m, (*epoch).replications)},
		{post, api.ReplicationsPath, led(m, (*epoch).replicate)},
		{post, api.StopReplicationPath, led(m, (*epoch).stopReplication)},

		{get, api.SuccessorPath, led(m, (*epoch).successor)},
		{post, api.TransferPath, led(m, (*epoch).transfer)},
		{post, api.RemoveMemberPath, led(m, (*epoch).removeMember)},
		{post, api.ReplaceMemberPath, led(m, (*epoch).replaceMember)},
		{post, api.AcceptLossPath, led(m, (*epoch).acceptLoss)},
		{post, api.RevokePath, led(m, (*epoch).revoke)},

		{get, api.PublishPath, stream(m.servePublisher)},
		{get, api.ReplayPath, stream(m.serveReader)},

		{get, api.RaftPath, http.HandlerFunc(m.serveRaft)},
		{get, api.FollowPath, stream(m.serveFollower)},
		{get, api.PeerReplayPath, stream(m.servePeerReader)},
		{post, api.PingPath, peerHandler(m.ping)},
		{post, api.ExpectPath, peerHandler(m.expectLeadership)},
		{post, api.SurveyPath, peerHandler(m.survey)},
		{post, api.CopyUpToPath, peerHandler(m.hold)},
		{post, api.ReportPath, peerHandler(m.report)},
		{post, api.DigestPath, peerHandler(m.digest)},
		{post, api.StagePath, peerHandler(m.stage)},
		{get, api.StagedPath, http.HandlerFunc(m.serveStaged)},
		{post, api.PrepareMovePath, peerHandler(m.prepareMove)},
		{post, api.ActivityPath, peerHandler(m.ownReaders)},
		{post, api.StopReadersPath, peerHandler(m.stopReaders)},
		{post, api.SourceViewsPath, peerHandler(m.ownSourceViews)},
		{post, api.MovedPath, peerHandler(m.noteMove)},
		{post, api.MemoryPath, peerHandler(m.ownMemory)},
		{post, api.DetachedPath, peerHandler(m.ownDetached)},
		{post, api.EnrolPath, led(m, (*epoch).enrol)},
		{post, api.LossPath, led(m, (*epoch).noteLoss)},
		{post, api.IndexPath, led(m, (*epoch).confirmedIndex)},
		{post, api.ResolvePath, led(m, (*epoch).resolve)},
		{post, api.JoinPath, led(m, (*epoch).join)},
	}, m.webRoutes()...)
}

func (m *member) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle(http.MethodGet+" "+api.HelloPath, knownParameters(local(m, m.hello)))
	for _, r := range m.routeTable() {
		mux.Handle(r.method+" "+r.path, knownParameters(m.onceReady(r.handler)))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		transport.WriteError(w, fault.New(fault.Invalid, "this release has no route %s %q", r.Method, r.URL.Path))
	})
	return mux
}

func (m *member) isReady() bool {
	select {
	case <-m.ready:
		return true
	default:
		return false
	}
}

func (m *member) errStarting() error {
	if m.waitingCopy.Load() != nil {
		return fault.New(fault.Unavailable, "%s runs on a copied or restored directory, and waits for the other voters to answer", m.config.Name)
	}
	return fault.New(fault.Unavailable, "%s is starting, or waiting to enter its cluster; its log says which", m.config.Name)
}

func (m *member) onceReady(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, path, _ := strings.Cut(r.Pattern, " "); !m.isReady() && !answersWhileStarting(path) {
			transport.WriteError(w, m.errStarting())
			return
		}
		next.ServeHTTP(w, r)
	})
}

// local serves a request on whichever member it reaches.
func local[In, Out any](m *member, serve func(*http.Request, In) (Out, error)) http.Handler {
	limit := m.config.MaxRequestSize
	forUsers, forPeers := transport.Handle(limit, serve), transport.HandlePeer(limit, serve)
	return admission.MeterBody(limit, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isPeerRoute(r.Pattern) {
			forPeers.ServeHTTP(w, r)
		} else {
			forUsers.ServeHTTP(w, r)
		}
	}))
}

func peerHandler[In, Out any](serve func(context.Context, In) (Out, error)) http.Handler {
	return transport.HandlePeer(maxPeerRequest, func(r *http.Request, in In) (Out, error) { return serve(r.Context(), in) })
}

// led serves a request on the leader, and forwards it there from any other member. The request's
// context also ends with the epoch.
func led[In, Out any](m *member, serve func(*epoch, *http.Request, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e, leader, err := m.findLeader(r.Context())
		switch {
		case err == nil && e == nil && r.Header.Get(forwardedHeader) != "":
			err = fault.New(fault.Unavailable, "leadership has moved on from %s; try again", m.config.Name)
		case err == nil && e == nil:
			err = m.forward(w, r, leader)
		case err == nil && !meantFor(r, e.term):
			err = fault.New(fault.Unavailable, "the request was meant for the leader of another term; try again")
		case err == nil:
			ctx, cancel := context.WithCancelCause(r.Context())
			defer cancel(nil)
			defer context.AfterFunc(e.ctx, func() { cancel(errEpochEnded) })()
			local(m, func(r *http.Request, in In) (Out, error) { return serve(e, withDigest(r, in), in) }).ServeHTTP(w, r.WithContext(ctx))
		}
		if err != nil {
			transport.WriteError(w, err)
		}
	})
}

// meantFor reports whether a request names this term, or none. A try that was held up on its way to
// an earlier leader must not take effect after a later one has refused the retry.
func meantFor(r *http.Request, term raftstate.Term) bool {
	named := r.URL.Query().Get(api.TermParameter)
	return named == "" || named == fmt.Sprint(term)
}

// findLeader returns the epoch that this member leads, or else where the leader is.
func (m *member) findLeader(ctx context.Context) (*epoch, transport.Target, error) {
	timeout := time.After(leaderWait)
	for {
		raftChanged, epochChanged := m.raft.Changed(), m.epochChanged.Next()
		state := m.raft.State()
		if e := m.epoch.Load(); e != nil && state.Leading && e.ctx.Err() == nil {
			return e, transport.Target{}, nil
		}
		if state.Leader.ID != "" && state.Leader.ID != m.id() {
			return nil, m.target(state.Leader), nil
		}
		select {
		case <-raftChanged:
			continue
		case <-epochChanged:
			continue
		case <-ctx.Done():
		case <-timeout:
		}
		return nil, transport.Target{}, fault.New(fault.Unavailable, "%s knows of no leader", m.config.Name)
	}
}

func (m *member) forward(w http.ResponseWriter, r *http.Request, leader transport.Target) error {
	ctx, cancel := m.whileAnswering(r, leader.Member)
	defer cancel()
	r = r.Clone(ctx)
	r.Header.Set(forwardedHeader, m.config.Name)
	answer, err := m.dialer.Do(leader, r)
	switch {
	case err == nil:
	case r.Method == http.MethodGet || errors.Is(err, syscall.ECONNREFUSED):
		return fault.New(fault.Unavailable, "the leader, %s, does not answer: %v", leader.Member.Name(), err)
	default:
		return fault.New(fault.OutcomeUnknown, "the leader, %s, did not answer: %v", leader.Member.Name(), err)
	}
	defer answer.Body.Close()
	maps.Copy(w.Header(), answer.Header)
	w.WriteHeader(answer.StatusCode)
	if _, err := io.Copy(w, answer.Body); err != nil {
		panic(http.ErrAbortHandler) // or the client would take half an answer for the whole
	}
	return nil
}

// whileAnswering returns a context that ends when a forwarded request is no longer worth waiting for.
func (m *member) whileAnswering(r *http.Request, leader catalog.MemberID) (context.Context, context.CancelFunc) {
	if r.URL.Path == api.TransferPath { // its answer comes only after another member leads
		return context.WithTimeout(r.Context(), 2*(peerTimeout+handoverLimit))
	}
	return m.whileLedBy(r.Context(), leader)
}

func recordingID(r *http.Request) (catalog.RecordingID, error) {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	// A number such as 007 is a channel's name wherever a name is taken, so it is no id here either.
	if err != nil || strconv.FormatUint(id, 10) != r.PathValue("id") {
		return 0, fault.New(fault.Invalid, "%q is not a recording's id; use the number from the list of recordings", r.PathValue("id"))
	}
	return catalog.RecordingID(id), nil
}

// hello answers from what this member knows, even before it belongs to a cluster.
func (m *member) hello(r *http.Request, _ api.None) (api.Hello, error) {
	const pollLimit = 100 * time.Millisecond
	self := m.self()
	hello := api.Hello{Cluster: self.Cluster, Member: self.Member, Members: []raftstate.Server{}, MaxFormat: m.config.MaxFormat, Process: m.process}
	if !m.isReady() {
		return hello, nil
	}
	after, err := strconv.ParseUint(r.URL.Query().Get("after"), 10, 64)
	for timeout, waiting := time.After(pollLimit), true; waiting; {
		changed, state := m.raft.Changed(), m.raft.State()
		hello.Term, hello.Leader = raftstate.Term(state.Term), state.Leader.ID
		if err != nil || hello.Leader != "" && hello.Term > raftstate.Term(after) {
			break
		}
		select {
		case <-changed:
		case <-timeout:
			waiting = false
		}
	}
	for _, s := range m.raft.Servers() {
		hello.Members = append(hello.Members, raftstate.Server(s))
	}
	return hello, nil
}
