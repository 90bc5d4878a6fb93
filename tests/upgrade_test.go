package tests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// Each scenario begins with three released members under load, and ends with a check of all that they were given.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	t.Parallel()
	binary := harness.ReleasedBinary(t)
	old := newRelease(t, "released", binary)
	present := newRelease(t, "present", harness.Binary(t))

	scenarios := map[string]func(*upgrade){
		"one member at a time":    upgradeOneAtATime,
		"a member goes back":      upgradeOneAndGoBack,
		"the format is held back": upgradeAllAndGoBack,
		"new members join":        joinAndReplaceWithPresentMembers,
	}
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := startReleasedCluster(t, old, present)
			scenario(u)
			u.checkNothingIsLostOrRepeated()
		})
	}
}

func upgradeOneAtATime(u *upgrade) {
	n1, n2, n3 := u.c.Member("n1"), u.c.Member("n2"), u.c.Member("n3")
	u.operateUnder(n1, u.old, u.present)

	u.restartAs(n1, u.present)
	u.leadWithEachRelease(n1)

	u.restartAs(n2, u.present)
	u.leadWithEachRelease(n3)

	u.awaitFormat(1, "held back by n3")
	u.restartAs(n3, u.present)
	u.awaitFormat(2, "format 2")
	u.operateUnder(n3, u.old)
	u.checkTheReleaseIsRefused(n3)
}

// upgradeAllAndGoBack also takes along a migration that only the release would make.
func upgradeAllAndGoBack(u *upgrade) {
	old := u.cli(u.old)
	u.c.Record("older", client.StartOptions{Start: 1})
	old.mustWithInput("b\n", "record", "older", "--stop")
	old.mustWithInput("a\n", "record", "younger", "--stop")
	old.must("segments", "migrate", "younger", "older")
	for _, m := range u.c.Members {
		m.Env = []string{"TAPEDECK_MAX_FORMAT=1"}
		u.restartAs(m, u.present)
	}
	n1 := u.c.Member("n1")
	u.operateUnder(n1, u.present)
	u.awaitFormat(1, "held back by n1, n2, n3")
	wantRefusal(u.t, u.c.Run("", "replay", "older", "--since", "1h"), "time go back at position 1")
	mustPrint(u.t, u.c, "a\nb\n", "replay", "older")

	u.restartAs(n1, u.old)
	u.operateUnder(n1, u.old)
}

func (u *upgrade) awaitFormat(format catalog.Format, shown string) {
	u.t.Helper()
	u.c.WaitStatus(fmt.Sprint("format ", format), func(s client.Status) bool { return cmp.Or(s.Format, catalog.Format1) == format })
	for _, m := range u.c.Members {
		harness.Eventually(u.t, m.Name+"'s status to say "+shown, func() error {
			if got := u.c.Run("", "status", "--cluster", m.Address).Stdout; !strings.Contains(got, shown) {
				return errors.New(got)
			}
			return nil
		})
	}
}

// checkTheReleaseIsRefused is for a cluster whose format has risen.
func (u *upgrade) checkTheReleaseIsRefused(m *harness.Member) {
	newcomer := u.c.Add("n4", "--join", m.Address)
	newcomer.Binary = u.old.binary
	u.c.Forget(newcomer)
	wantRefusal(u.t, newcomer.Spawn().Wait(), "the cluster is at format 2")

	m.Stop()
	m.Binary = u.old.binary
	wantRefusal(u.t, m.Spawn().Wait(), "later release")
	m.Binary = u.present.binary
	m.Start()
	u.settle()
}

func upgradeOneAndGoBack(u *upgrade) {
	n1 := u.c.Member("n1")
	u.restartAs(n1, u.present)
	earlier := raftSnapshotOf(u.t, n1)
	u.operateUnder(n1, u.present)
	// The released binary is to start from a Raft snapshot that the present one wrote.
	harness.WaitFor(u.t, "n1 to take a new Raft snapshot", func() bool { return raftSnapshotOf(u.t, n1) != earlier })

	u.restartAs(n1, u.old)
	u.operateUnder(n1, u.old)
}

func joinAndReplaceWithPresentMembers(u *upgrade) {
	fourth := u.c.Join("n4")
	u.settle()
	u.journal.checkCopyOf(fourth)
	u.cli(u.old).must("member", "remove", fourth.Name)
	u.c.Forget(fourth)
	u.settle()

	dead := u.c.Leader()
	u.c.Forget(dead)
	newcomer := u.c.Join("n5", "--replace", dead.Name)
	u.settle()
	u.operateUnder(newcomer, u.old)
}

func raftSnapshotOf(t *testing.T, m *harness.Member) string {
	t.Helper()
	waitForRaftSnapshot(t, m)
	return string(contentOf(t, filepath.Join(m.DataDir, raftSnapshotFile)))
}

// The cluster, and what is done to its members.

// release is one of the two builds of clusterctl.
type release struct {
	name, binary string
	// retainTakesYes says whether "retain" knows --yes. A release that does not refuses the flag.
	retainTakesYes bool
}

func newRelease(t *testing.T, name, binary string) release {
	help := harness.Spawn(t, harness.Command{Binary: binary, Args: []string{"retain", "--help"}}).Wait()
	if help.Code != 0 {
		t.Fatalf("the %s clusterctl gives no help: %+v", name, help)
	}
	return release{name: name, binary: binary, retainTakesYes: strings.Contains(help.Stdout, "--yes")}
}

// upgrade is a cluster on its way from the released binary to the present one, and all that it was given to keep.
type upgrade struct {
	t            *testing.T
	c            *harness.Cluster
	old, present release

	load    *upgradeLoad
	journal *upgradeJournal
	// limited names the channels that were given a retention limit.
	limited []string
}

func startReleasedCluster(t *testing.T, old, present release) *upgrade {
	// Frequent Raft snapshots make each release read the other's. The long timeout keeps leaders where they are put.
	flags := []string{"--snapshot-every", "8", "--election-timeout", "750ms"}
	c := harness.New(t, harness.Options{Unstarted: true, Flags: flags})
	for _, m := range c.Members {
		m.Binary = old.binary
	}
	harness.Start(c.Members...)
	c.WaitHealthy()

	u := &upgrade{t: t, c: c, old: old, present: present}
	u.load = startUpgradeLoad(u.cli(old))
	u.journal = startUpgradeJournal(u.cli(old))
	return u
}

func (u *upgrade) releases() []release { return []release{u.old, u.present} }

// releaseOf goes by the member's process, and not by what the test asked for.
func (u *upgrade) releaseOf(m *harness.Member) release {
	if m.Process().Binary() == u.old.binary {
		return u.old
	}
	return u.present
}

// restartAs follows the documented steps of an upgrade, which are also those for going back.
func (u *upgrade) restartAs(m *harness.Member, r release) {
	u.t.Logf("%s restarts as the %s build", m.Name, r.name)
	m.Stop()
	u.load.waitForProgress()
	u.cli(r).must("archive", "migrate", "--data", m.DataDir)
	m.Binary = r.binary
	m.Start()
	if got := u.releaseOf(m); got != r {
		u.t.Fatalf("%s runs the %s build, want the %s one", m.Name, got.name, r.name)
	}
	u.settle()
}

// settle waits until each release's clusterctl finds the cluster healthy, and the load gets through.
func (u *upgrade) settle() {
	waitOnlyVoters(u.c)
	for _, r := range u.releases() {
		cli := u.cli(r)
		harness.WaitFor(u.t, "the "+r.name+" status to show every member with a vote", func() bool {
			return seatsAre(cli.healthyStatus(), u.c.Members)
		})
	}
	u.load.waitForProgress()
}

// leadWithEachRelease takes the one member whose release differs from the others'. It gets the lead from the other
// release by a handover, and is then killed, so that only the other release can win the election.
func (u *upgrade) leadWithEachRelease(odd *harness.Member) {
	u.c.MakeLeader(u.c.Others(odd)[0])
	u.operateUnder(odd, u.old, u.present)

	u.t.Logf("%s is killed", odd.Name)
	odd.Kill()
	successor := u.c.Leader(odd)
	if u.releaseOf(successor) == u.releaseOf(odd) {
		u.t.Fatalf("%s and its successor %s run the same release", odd.Name, successor.Name)
	}
	u.operateUnder(successor, u.releaseOf(odd))

	// It has missed messages and catalog changes, which it can only get from the other release.
	odd.Start()
	u.settle()
}

// operateUnder makes a member lead while the clusterctl of each given release does its work. On a busy machine an
// election may come between, and the work is then done again, so that no pairing of releases goes untested.
func (u *upgrade) operateUnder(leader *harness.Member, operators ...release) {
	for range 5 {
		u.c.MakeLeader(leader)
		before := succeeds(leader.View())(u.t)
		for _, r := range operators {
			u.t.Logf("%s (%s) leads, and the %s clusterctl operates", leader.Name, u.releaseOf(leader).name, r.name)
			u.operate(u.cli(r), u.awakeFollowerOf(leader))
		}
		after := succeeds(leader.View())(u.t)
		ledThroughout := before.Leader == leader.ID() && after.Term == before.Term
		if ledThroughout {
			return
		}
	}
	u.t.Fatalf("%s lost the lead in every try", leader.Name)
}

// awakeFollowerOf prefers a member of the other release.
func (u *upgrade) awakeFollowerOf(leader *harness.Member) (follower *harness.Member) {
	for _, m := range u.c.Awake() {
		if u.releaseOf(m) != u.releaseOf(leader) {
			return m
		}
		if m != leader {
			follower = m
		}
	}
	return follower
}

// operate is the work of an operator and of some applications. The follower forwards their HTTP requests.
func (u *upgrade) operate(cli releaseCLI, follower *harness.Member) {
	u.startLimitedRecording(cli)
	u.journal.resumeImport(cli)
	u.journal.stopAndExtend(cli)
	u.journal.publishAndReplayOverHTTP(follower)
	u.journal.purgeUpToHold(cli)
	u.journal.loadSnapshot(cli)
	u.journal.saveSnapshot(cli)
	u.journal.moveHold(cli)
	u.load.waitForProgress()
}

// limitedLines is the content of each recording with a retention limit. It fills several segments.
var limitedLines = paddedLines("limited", 0, 200)

func (u *upgrade) startLimitedRecording(cli releaseCLI) {
	channel := fmt.Sprintf("limited-%d", len(u.limited))
	cli.mustWithInput(strings.Join(limitedLines, ""), "record", channel, "--segment-size", "64KiB")
	cli.retain(channel, "128KiB")
	u.limited = append(u.limited, channel)
}

// checkRetention waits for the leader to enforce a limit, and compares what is left on each member.
func (u *upgrade) checkRetention(channel string) {
	operator := u.c.Client()
	var recording client.Recording
	harness.WaitFor(u.t, channel+" to shrink to its limit", func() bool {
		recording = succeeds(operator.Newest(u.t.Context(), client.Filter{Channel: channel}))(u.t)
		return recording.Start > 0 && recording.Bytes <= recording.Retention.MaxBytes
	})
	for _, m := range u.c.Members {
		checkOwnLines(u.t, operator, m, recording.ID, limitedLines[recording.Start:])
	}
}

func (u *upgrade) checkNothingIsLostOrRepeated() {
	u.load.stopAndCheck()
	for _, m := range u.c.Members {
		u.journal.checkCopyOf(m)
	}
	for _, channel := range u.limited {
		u.checkRetention(channel)
	}
	for _, r := range u.releases() {
		cli := u.cli(r)
		u.journal.checkReplay(cli)
		u.journal.loadSnapshot(cli)
		cli.must("verify")
	}
}

// The command line of either release.

// releaseCLI is one release's clusterctl, pointed at a cluster.
type releaseCLI struct {
	release
	t *testing.T
	c *harness.Cluster
}

func (u *upgrade) cli(r release) releaseCLI { return releaseCLI{release: r, t: u.t, c: u.c} }

func (cli releaseCLI) spawn(stdin io.Reader, args ...string) *harness.Process {
	return cli.c.Spawn(harness.Command{Binary: cli.binary, Args: args, Stdin: stdin})
}

// outputOf waits for a command that has to exit 0.
func (cli releaseCLI) outputOf(what string, p *harness.Process) string {
	cli.t.Helper()
	result := p.Wait()
	if result.Code != 0 {
		cli.t.Fatalf("%s of the %s clusterctl exited %d: %s", what, cli.name, result.Code, result.Stderr)
	}
	return result.Stdout
}

func (cli releaseCLI) mustWithInput(stdin string, args ...string) string {
	cli.t.Helper()
	return cli.outputOf(fmt.Sprintf("%q", args), cli.spawn(strings.NewReader(stdin), args...))
}

func (cli releaseCLI) must(args ...string) string {
	cli.t.Helper()
	return cli.mustWithInput("", args...)
}

func (cli releaseCLI) mustDecode(into any, args ...string) {
	cli.t.Helper()
	output := cli.must(append(args, "--json")...)
	harness.Must(cli.t, json.Unmarshal([]byte(output), into))
}

func (cli releaseCLI) healthyStatus() (status client.Status) {
	cli.t.Helper()
	cli.mustDecode(&status, "status", "--wait", "30s")
	return status
}

func (cli releaseCLI) retain(channel, size string) {
	cli.t.Helper()
	args := []string{"retain", channel, "--size", size}
	if cli.retainTakesYes {
		args = append(args, "--yes")
	}
	cli.must(args...)
}

// The load that never pauses.

// upgradeLoad is a producer and a following reader of each release, which run through a whole scenario. The present
// Go client publishes to "orders", and the released clusterctl records the same messages in "mirror".
type upgradeLoad struct {
	old releaseCLI

	producer    *harness.Producer
	reader      *harness.Reader
	oldProducer *harness.Process
	oldReader   *harness.Process
	// relayed gets the outcome of feeding oldProducer.
	relayed chan error
}

func startUpgradeLoad(old releaseCLI) *upgradeLoad {
	t, c := old.t, old.c
	orders := c.Record("orders", client.StartOptions{SegmentSize: smallSegment})
	c.Record("mirror", client.StartOptions{SegmentSize: smallSegment})
	source := succeeds(c.Client().Replay(t.Context(), orders, client.ReplayOptions{Follow: true}))(t)
	stdin, feed, err := os.Pipe()
	harness.Must(t, err)
	defer stdin.Close()

	l := &upgradeLoad{
		old:         old,
		producer:    c.Producer(orders, harness.Load{Rate: 300, Size: 200}).Start(),
		reader:      c.Follow(orders, nil),
		oldProducer: old.spawn(stdin, "record", "mirror", "--stop"),
		oldReader:   old.spawn(nil, "replay", "mirror", "--follow"),
		relayed:     make(chan error, 1),
	}
	go func() { l.relayed <- relayAsLines(t, source, feed) }()
	return l
}

// relayAsLines writes a reader's messages until its recording stops or the test ends, and closes both ends.
func relayAsLines(t *testing.T, source *client.Reader, feed io.WriteCloser) error {
	defer source.Close()
	defer feed.Close()
	for message, err := range source.Messages(t.Context()) {
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(feed, "%s\n", message.Data); err != nil {
			return err
		}
	}
	return nil
}

// waitForProgress returns once new messages have passed through both producers and reached both readers.
func (l *upgradeLoad) waitForProgress() {
	t := l.old.t
	t.Helper()
	l.producer.WaitMore(5)
	goal := l.producer.End()
	harness.WaitFor(t, fmt.Sprintf("both readers to reach %d", goal), func() bool {
		if l.reader.Ended() {
			t.Fatalf("the present reader ended early: %v", l.reader.Wait())
		}
		if l.oldProducer.Exited() || l.oldReader.Exited() {
			t.Fatalf("a released client ended early:\n%s%s", l.oldProducer.Stderr(), l.oldReader.Stderr())
		}
		printed := client.Position(strings.Count(l.oldReader.Stdout(), "\n"))
		return l.reader.Position() >= goal && printed >= goal
	})
}

func (l *upgradeLoad) stopAndCheck() {
	t, c := l.old.t, l.old.c
	l.producer.Stop()
	l.reader.Saw(l.producer)
	c.Intact(l.producer)

	// This ends the released producer's input. It then stops the mirror, which ends the released reader.
	l.old.must("stop", "orders")
	l.old.outputOf("the long record", l.oldProducer)
	harness.Must(t, <-l.relayed)
	c.Printed(l.old.outputOf("the following replay", l.oldReader), l.producer)
	for _, m := range c.Members {
		c.Printed(l.old.must("replay", "mirror", "--member", m.Name), l.producer)
	}
}

// The recording whose catalog entry keeps changing.

// upgradeJournal is the recording "journal", and what it should hold. Each step builds on what an earlier one left,
// so producers' numbers, holds and snapshots that one release wrote are used by the other.
type upgradeJournal struct {
	t  *testing.T
	c  *harness.Cluster
	id client.RecordingID

	// lines has every message by position, with its newline. Those before start are purged.
	lines []string
	start client.Position
	// imported and posted count the messages of the two named producers.
	imported, posted int
	// The hold "audit" is at heldAt, and the newest snapshot at savedAt.
	heldAt, savedAt client.Position
}

func startUpgradeJournal(cli releaseCLI) *upgradeJournal {
	id := cli.c.Record("journal", client.StartOptions{SegmentSize: smallSegment})
	j := &upgradeJournal{t: cli.t, c: cli.c, id: id}
	j.resumeImport(cli)
	j.saveSnapshot(cli)
	j.moveHold(cli)
	return j
}

// paddedLines returns the lines numbered from first until end. Each has about 1 KB, so that 100 outgrow a segment.
func paddedLines(prefix string, first, end int) (lines []string) {
	for number := first; number < end; number++ {
		lines = append(lines, fmt.Sprintf("%s %d %s\n", prefix, number, strings.Repeat("x", 1000)))
	}
	return lines
}

func (j *upgradeJournal) end() client.Position { return client.Position(len(j.lines)) }

// resumeImport records an input that has grown, of which only the new part may be stored.
func (j *upgradeJournal) resumeImport(cli releaseCLI) {
	input := paddedLines("import", 0, j.imported+100)
	cli.mustWithInput(strings.Join(input, ""), "record", "journal", "--producer", "import", "--resume")
	j.lines = append(j.lines, input[j.imported:]...)
	j.imported = len(input)
}

func (j *upgradeJournal) stopAndExtend(cli releaseCLI) {
	var got client.Recording
	cli.mustDecode(&got, "stop", "journal")
	if got.State != client.RecordingStopped || got.End != j.end() {
		j.t.Fatalf("the journal is %s at %d, want it stopped at %d", got.State, got.End, j.end())
	}
	cli.must("extend", "journal")
}

// publishAndReplayOverHTTP sends every earlier message again with two new ones, as a producer that is unsure would.
func (j *upgradeJournal) publishAndReplayOverHTTP(via *harness.Member) {
	path := fmt.Sprintf("/v1/recordings/%d/messages", j.id)
	body := paddedLines("web", 0, j.posted+2)
	answer := webAsk(j.t, http.MethodPost, via, path+"?producer=web&first=0", strings.Join(body, ""))
	if answer.status != http.StatusOK {
		j.t.Fatalf("%s answered a publish with %d %s", via.Name, answer.status, answer.body)
	}
	j.lines = append(j.lines, body[j.posted:]...)
	j.posted = len(body)
	webAsk(j.t, http.MethodGet, via, path, "").is(j.t, strings.Join(j.lines[j.start:], ""))
}

// purgeUpToHold checks that the hold of an earlier step still binds, and purges what lies before it.
func (j *upgradeJournal) purgeUpToHold(cli releaseCLI) {
	tooFar := cli.spawn(nil, "segments", "purge", "journal", fmt.Sprint(j.end()), "--yes").Wait()
	wantRefusal(j.t, tooFar, "hold")

	var got client.Recording
	cli.mustDecode(&got, "segments", "purge", "journal", fmt.Sprint(j.heldAt), "--yes")
	if got.Start <= j.start || got.Start > j.heldAt {
		j.t.Fatalf("a purge up to %d moved the journal's start from %d to %d", j.heldAt, j.start, got.Start)
	}
	j.start = got.Start

	wantHolds := []client.Position{j.heldAt, j.savedAt}
	if !slices.Equal(slices.Sorted(maps.Values(got.Holds)), wantHolds) {
		j.t.Fatalf("the holds are %v, want the audit's and the snapshot's at %v", got.Holds, wantHolds)
	}
}

func (j *upgradeJournal) moveHold(cli releaseCLI) {
	j.heldAt = j.end()
	cli.must("hold", "set", "journal", "audit", fmt.Sprint(j.heldAt))
}

func (j *upgradeJournal) savedState() string { return fmt.Sprintf("the state before %d", j.savedAt) }

func (j *upgradeJournal) saveSnapshot(cli releaseCLI) {
	j.savedAt = j.end()
	cli.mustWithInput(j.savedState(), "snapshot", "save", "journal", "state", fmt.Sprint(j.savedAt))
}

func (j *upgradeJournal) loadSnapshot(cli releaseCLI) {
	file := filepath.Join(j.t.TempDir(), "state")
	var snapshot client.Snapshot
	cli.mustDecode(&snapshot, "snapshot", "load", "journal", "state", file)
	position := snapshot.Cursor.Position
	state := string(contentOf(j.t, file))
	if position != j.savedAt || state != j.savedState() {
		j.t.Fatalf("the %s clusterctl loaded %q at %d, want %q", cli.name, state, position, j.savedState())
	}
}

func (j *upgradeJournal) checkReplay(cli releaseCLI) {
	printed := slices.Collect(strings.Lines(cli.must("replay", "journal")))
	wantSameLines(j.t, "the "+cli.name+" replay of the journal", printed, j.lines[j.start:])
}

func (j *upgradeJournal) checkCopyOf(m *harness.Member) {
	checkOwnLines(j.t, j.c.Client(), m, j.id, j.lines[j.start:])
}

// checkOwnLines compares a recording in a member's own files with the lines that should be left of it.
func checkOwnLines(t *testing.T, operator *client.Client, m *harness.Member, id client.RecordingID, want []string) {
	t.Helper()
	var got []string
	for _, message := range replayed(t, operator, id, client.ReplayOptions{Member: m.Name}) {
		got = append(got, message.data+"\n")
	}
	wantSameLines(t, fmt.Sprintf("%s's copy of recording %d", m.Name, id), got, want)
}

func wantSameLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s has %.20q where %.20q was due", what, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s has %d messages, want %d", what, len(got), len(want))
	}
}
