package aeron_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

func TestASecuredMemberTakesOnlyAeronTokensAndHeedsTheirRoles(t *testing.T) {
	t.Parallel()
	m := newMember(t)
	m.setTokens("viewer read aeron", "app write aeron", "ops admin aeron", "main admin")
	m.start()
	for credentials, words := range map[string]string{
		"":                 "needs a credential",
		secretOf("nobody"): "not in this member's tokens file",
		secretOf("main"):   "not for Aeron clients",
	} {
		_, err := tryToConnect(t, m.aeron, func(r *control.Request) { r.Credentials = credentials })
		wantRefusal(t, err, control.AuthenticationRejected, words)
	}
	if status, body := m.get("/v1/status", secretOf("ops")); status != http.StatusUnauthorized {
		t.Errorf("the main port answers an Aeron token with %d %s", status, body)
	}

	viewer, app := connect(t, m.aeron, secretOf("viewer")), connect(t, m.aeron, secretOf("app")+"\n")
	ops := connect(t, m.aeron, secretOf("ops"))
	recorded := app.record("", "one")
	replay := app.ask(control.Replay, replayTo(recorded.id, endpoint(listen(t).Address())))
	for _, refused := range []struct {
		by        *client
		templates []control.Template
	}{
		{viewer, []control.Template{
			control.StartRecording, control.OldStartRecording, control.Extend, control.OldExtend, control.StopByChannel,
			control.StopBySubscription, control.StopByRecording, control.StopReplay,
		}},
		{app, []control.Template{
			control.Truncate, control.Purge, control.UpdateChannel, control.DetachSegments, control.PurgeSegments,
			control.DeleteDetached, control.AttachSegments, control.Replicate, control.OldReplicate,
			control.StopReplication,
		}},
	} {
		for _, template := range refused.templates {
			_, err := refused.by.try(template, func(r *control.Request) { r.Recording, r.ID = recorded.id, replay })
			wantRefusal(t, err, control.UnauthorisedAction, "this needs the role")
		}
	}
	viewer.ask(control.MaxPosition, about(recorded.id))

	ops.ask(control.StopReplay, func(r *control.Request) { r.ID = replay })
	m.awaitLogged(fmt.Sprintf(`"action":"aeron stopReplay","outcome":"done","id":%d`, replay))
	app.stop(recorded)
	ops.ask(control.Truncate, func(r *control.Request) { r.Recording, r.Position = recorded.id, 0 })
	m.awaitLogged(fmt.Sprintf(`"action":"aeron truncateRecording","outcome":"done","recording":%d,"position":0`, recorded.id))
	if strings.Contains(m.logged(), secretOf("")) {
		t.Error("a secret is in the log")
	}
}

func TestWithdrawingATokenEndsItsSessionsAndReplays(t *testing.T) {
	t.Parallel()
	m := newMember(t)
	m.setTokens("gone read aeron", "lowered admin aeron", "kept write aeron")
	m.start()
	gone, lowered := connect(t, m.aeron, secretOf("gone")), connect(t, m.aeron, secretOf("lowered"))
	kept := connect(t, m.aeron, secretOf("kept"))
	recorded := kept.record("", "one")

	// This replay's session is over before the token goes.
	earlier, reader := connect(t, m.aeron, secretOf("gone")), listen(t)
	earlier.ask(control.Replay, replayTo(recorded.id, endpoint(reader.Address())))
	replay := accept(t, reader, udp.ReceiverConfig{StreamID: dataStream})
	earlier.send(control.Close, nil)
	wantEnd(t, earlier.responses, udp.ErrRevoked)
	wantMessage(t, replay, "one")

	m.setTokens("lowered read aeron", "kept write aeron")
	wantRefusal(t, expect[*control.Response](t, gone.responses).Err(), control.AuthenticationRejected, "tokens file")
	wantEnd(t, gone.responses, io.EOF)
	wantRefusal(t, expect[*control.Response](t, lowered.responses).Err(), control.UnauthorisedAction, "the role read")
	wantEnd(t, replay, udp.ErrRevoked)
	kept.publish(recorded, "two")
	_, err := connect(t, m.aeron, secretOf("lowered")).try(control.Purge, about(recorded.id))
	wantRefusal(t, err, control.UnauthorisedAction, "the role read")
}

func TestASessionHeedsOnlyItsOwnStream(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	owner := connect(t, m.aeron, "")
	other := dial(t, m.aeron, 10, false)
	sendOn(t, other, owner.build(control.Close, nil))
	m.awaitDropped("wrong_source", 1)
	owner.ask(control.ArchiveID, nil)
}

func TestBadInputIsCountedAndTheSessionGoesOn(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	c := connect(t, m.aeron, "")
	c.send(control.UpdateChannel, func(r *control.Request) { r.Channel = strings.Repeat("x", 21<<10) })
	m.awaitDropped("over_limit", 1)
	sendOn(t, c.requests, []byte("short"))
	sendOn(t, c.requests, control.Append(nil, &control.Ping{Session: c.session}))
	must(rawSocket(t, "127.0.0.1").WriteToUDPAddrPort([]byte("no frame"), m.aeron))
	m.awaitDropped("malformed", 3)
	c.ask(control.ArchiveID, nil)

	_, err := tryToConnect(t, m.aeron, func(r *control.Request) { r.Version = 2 << 16 })
	wantRefusal(t, err, control.Generic, "version 2.0.0")
}

func TestEveryRequestSurvivesExtremeNumbers(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	c := connect(t, m.aeron, "")
	kept := c.record("", "one", "two")
	victims := []int64{c.record("", "one").id, c.record("", "one", "two").id}
	c.ask(control.StopByRecording, about(victims[1]))
	channels := []string{"", "aeron:udp?", endpoint(listen(t).Address())}
	numbers := []int64{math.MinInt64, math.MinInt32, -32, -2, -1, 0, 32, 64, 1 << 31, math.MaxInt64 - 31, math.MaxInt64}
	random := rand.New(rand.NewPCG(1, 2))
	number := func() int64 { return numbers[random.IntN(len(numbers))] }

	const highestTemplate, rounds = 107, 12
	for i := range highestTemplate * rounds {
		template := control.Template(1 + i%highestTemplate)
		isRequest := !strings.HasPrefix(template.String(), "template")
		if !isRequest || template == control.Close || template.String() == "connect" {
			continue
		}
		c.send(template, func(r *control.Request) {
			r.Recording = append(victims, number())[random.IntN(3)]
			r.Destination, r.ID, r.Length, r.Token = number(), number(), number(), min(number(), control.Null)
			r.Position, r.Channel = catalog.BytePosition(number()), channels[random.IntN(len(channels))]
			r.Stream, r.StreamSession, r.Count, r.Skip = int32(number()), int32(number()), int32(number()), int32(number())
		})
		c.send(control.ArchiveID, nil)
		for answered := false; !answered; {
			response, is := expect[control.Message](t, c.responses).(*control.Response)
			answered = is && response.Correlation == c.correlation
		}
	}
	connect(t, m.aeron, "").publish(kept, "three")
}

func TestSessionsAreLimited(t *testing.T) {
	t.Parallel()
	m := newMember(t)
	m.config.MaxHostConnections = 2
	m.start()
	first := connect(t, m.aeron, "")
	connect(t, m.aeron, "")
	_, err := tryToConnect(t, m.aeron, nil)
	wantRefusal(t, err, control.Generic, "as one host may")
	if refused := m.metric("refused_sessions_total"); refused != 1 {
		t.Errorf("%d refusals were counted", refused)
	}

	first.send(control.Close, nil)
	eventually(t, "room for another", func() bool {
		_, err := tryToConnect(t, m.aeron, nil)
		return err == nil
	})
}

func rawSocket(t *testing.T, host string) *net.UDPConn {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(host)})
	if err != nil {
		t.Skipf("this system has no loopback address %s: %v", host, err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func addressOf(socket *net.UDPConn) netip.AddrPort {
	return netip.MustParseAddrPort(socket.LocalAddr().String())
}

// heard returns the types of the datagrams that have come to a socket.
func heard(socket *net.UDPConn) (types []frame.Type) {
	_ = socket.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
	for buffer := make([]byte, 2048); ; {
		n, err := socket.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return types
		}
		types = append(types, must(frame.Check(buffer[:n])))
	}
}

func TestAnAddressThatDoesNotAnswerGetsOnlySetupsAndNotForLong(t *testing.T) {
	t.Parallel()
	m := newMember(t).start()
	c := connect(t, m.aeron, "")
	silent := rawSocket(t, "127.0.0.1")
	(&client{t: t, requests: dial(t, m.aeron, 10, false)}).sendConnect(endpoint(addressOf(silent)), nil)
	c.ask(control.Replay, replayTo(c.record("", "private").id, endpoint(addressOf(silent))))
	if _, err := c.answer(); err == nil {
		t.Error("the replay's failure was not reported")
	}
	eventually(t, "both streams to end", func() bool { return m.metric("sessions") == 1 && m.metric("replays") == 0 })
	types := heard(silent)
	for _, kind := range types {
		if kind != frame.TypeSetup {
			t.Fatalf("it was sent a frame of type %d", kind)
		}
	}
	if len(types) == 0 {
		t.Error("it was sent nothing at all")
	}
}

func TestAddressesOutsideTheRulesAreNeitherHeardNorSentToNorBound(t *testing.T) {
	t.Parallel()
	outsider, allowed := rawSocket(t, "127.0.0.2"), freePair(t)
	m := newMember(t)
	m.config.AeronAllow = []string{"127.0.0.1"}
	m.config.AeronPorts = fmt.Sprintf("%d-%d", allowed.Port(), allowed.Port()+1)
	m.start()

	setup := frame.Setup{
		Stream: frame.Stream{SessionID: 1, StreamID: 10}, Geometry: catalog.Geometry{TermLength: 64 << 10, MTU: 1408},
	}
	must(outsider.WriteToUDPAddrPort(setup.Append(nil), m.aeron))
	must(outsider.WriteToUDPAddrPort(frame.Status{Flags: frame.SendSetup}.Append(nil), next(m.aeron)))
	m.awaitDropped("not_allowed", 2)

	// A connect that cannot be answered is explained on its own stream.
	misdirected := &client{t: t, requests: dial(t, m.aeron, 10, false)}
	misdirected.sendConnect(endpoint(addressOf(outsider)), nil)
	eventually(t, "the stream to be rejected", func() bool { return misdirected.requests.Err() != nil })
	if err := misdirected.requests.Err(); !strings.Contains(err.Error(), "aeron_allow") {
		t.Errorf("the client is told: %v", err)
	}

	c := connect(t, m.aeron, "")
	c.ask(control.StartRecording, on(endpoint(allowed)))
	publisher := dial(t, allowed, dataStream, false)
	recorded := tape{id: c.signal(control.SignalStart).Recording, publisher: publisher}
	c.publish(recorded, "private")
	for _, request := range []struct {
		template       control.Template
		channel, words string
	}{
		{control.Replay, endpoint(addressOf(outsider)), "aeron_allow"},
		{control.Replay, endpoint(m.aeron), "own ports"},
		{control.StartRecording, "aeron:udp?control-mode=dynamic|control=" + addressOf(outsider).String(), "aeron_allow"},
		{control.StartRecording, endpoint(freePair(t)), "aeron_ports"},
		{control.StartRecording, endpoint(next(m.aeron)), "control requests or events"},
	} {
		_, err := c.try(request.template, func(r *control.Request) {
			on(request.channel)(r)
			r.Recording = recorded.id
		})
		wantRefusal(t, err, control.Generic, request.words)
	}
	if types := heard(outsider); len(types) > 0 {
		t.Errorf("the outsider was sent frames of the types %v", types)
	}
}

func TestAMemberRefusesToStartWithADoorThatIsUnsafeOrUseless(t *testing.T) {
	t.Parallel()
	certs := access.Folder(t.TempDir())
	nextYear := time.Now().AddDate(1, 0, 0)
	must(certs.Init(nextYear))
	must(certs.Issue(access.Caller{Name: "n1", Role: access.Member}, nil, nextYear))
	// The settings are refused before anything is bound.
	const beyondLoopback = "192.0.2.1:8010"
	for words, adjust := range map[string]func(*cluster.Config){
		"needs aeron_allow": func(c *cluster.Config) { c.AeronListen = beyondLoopback },
		"--insecure": func(c *cluster.Config) {
			c.AeronListen, c.AeronAllow, c.Insecure = beyondLoopback, []string{"192.0.2.0/24"}, false
		},
		"needs tokens": func(c *cluster.Config) {
			files := certs.Files("n1")
			c.TLSCert, c.TLSKey, c.TLSCA, c.Listen = files.Cert, files.Key, files.CA, freePair(t).String()
		},
		"--aeron-listen": func(c *cluster.Config) { c.AeronListen = addressOf(rawSocket(t, "127.0.0.1")).String() },
	} {
		config := newMember(t).config
		adjust(&config)
		if err := cluster.Run(patient(t), config); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, without %q", err, words)
		}
	}
}
