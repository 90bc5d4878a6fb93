package rules

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The tables share one notation. A list is words with spaces between them, and a word is a name with
// traits after a colon, as in "a b:suspect,held=120". A member that a list leaves out has not answered.
// "c" and "c.2" are two members of one name. Unless a row says otherwise, "a" leads.

type word struct {
	name   string
	traits map[string]string
}

// wordsOf panics at a trait that is not among the known ones, so that a misspelt row cannot pass.
func wordsOf(list, known string) (words []word) {
	for field := range strings.FieldsSeq(list) {
		name, traits, _ := strings.Cut(field, ":")
		w := word{name: name, traits: map[string]string{}}
		for trait := range strings.FieldsFuncSeq(traits, func(r rune) bool { return r == ',' }) {
			key, value, _ := strings.Cut(trait, "=")
			if !strings.Contains(" "+known+" ", " "+key+" ") {
				panic(fmt.Sprintf("%q has a trait that is not one of: %s", field, known))
			}
			w.traits[key] = value
		}
		words = append(words, w)
	}
	return words
}

func (w word) id() catalog.MemberID { return catalog.MemberID(w.name) }

func (w word) is(trait string) bool {
	_, has := w.traits[trait]
	return has
}

func (w word) number(trait string, otherwise int64) int64 {
	if !w.is(trait) {
		return otherwise
	}
	return numberOf(w.traits[trait])
}

func (w word) position(trait string, otherwise int64) batch.Position {
	return batch.Position(w.number(trait, otherwise))
}

// positions reads a trait such as "has=0+20".
func (w word) positions(trait string) (positions []batch.Position) {
	for text := range strings.FieldsFuncSeq(w.traits[trait], func(r rune) bool { return r == '+' }) {
		positions = append(positions, batch.Position(numberOf(text)))
	}
	return positions
}

func numberOf(text string) int64 {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		panic(err)
	}
	return number
}

// members turns "abc" into three ids.
func members(letters string) (ids []catalog.MemberID) {
	for letter := range strings.SplitSeq(letters, "") {
		ids = append(ids, catalog.MemberID(letter))
	}
	return ids
}

func addressOf(id catalog.MemberID) string { return string(id) + ":7400" }

// seatsOf reads a Raft configuration. Learners are in brackets: "a b c (d)".
func seatsOf(list string) (seats raftstate.Servers) {
	for field := range strings.FieldsSeq(list) {
		id := catalog.MemberID(strings.Trim(field, "()"))
		seats = append(seats, raftstate.Server{ID: id, Address: addressOf(id), Voter: string(id) == field})
	}
	return seats
}

func quorumOf(seats string) Quorum { return Quorum{Leader: "a", Voters: seatsOf(seats).Voters().IDs()} }

// changeOf reads a change: in "+d -c", d replaces c.
func changeOf(list string) *catalog.Change {
	if list == "" {
		return nil
	}
	change := &catalog.Change{}
	for field := range strings.FieldsSeq(list) {
		id := catalog.MemberID(field[1:])
		if field[0] == '+' {
			change.Add = id
			change.Address = addressOf(id)
		} else {
			change.Remove = id
		}
	}
	return change
}

const (
	thisEpoch   = 10
	newestEntry = 20
	thisTerm    = 3
)

// catalogOf reads recordings, numbered from 1, that are each "running", "fenced" or "stopped". Span 2
// has their first 100 messages. An active one goes on in span 5, which a, b and c voted in. What lies
// below "start" is purged, and what lies below "detached" is detached.
func catalogOf(list string) *catalog.Catalog {
	c := &catalog.Catalog{}
	c.Index = newestEntry
	c.RaisedTo = catalog.Format2
	c.Epoch = catalog.Epoch{Number: thisEpoch, Leader: "a", Voters: members("abc")}
	for _, w := range wordsOf(list, "start detached channel stream level limit") {
		c.LastRecording++
		r := &catalog.Recording{
			ID:           c.LastRecording,
			Channel:      "orders",
			Stream:       catalog.StreamID(w.number("stream", 1)),
			SyncLevel:    catalog.SyncLevel(w.number("level", 0)),
			DeletedBelow: w.position("start", 0),
			Start:        w.position("detached", w.number("start", 0)),
			Retention:    catalog.Retention{MaxBytes: w.number("limit", 0)},
			Spans:        []catalog.Span{{ID: 2, Epoch: 1}},
		}
		if w.is("channel") {
			r.Channel = w.traits["channel"]
		}
		last := catalog.Span{ID: 5, First: 100, Epoch: thisEpoch, Leader: "a", Voters: members("abc")}
		switch w.name {
		case "stopped":
			r.Stopped = true
			r.Stop = 100
		case "fenced":
			last.Epoch = 4
			r.Spans = append(r.Spans, last)
		case "running":
			r.Spans = append(r.Spans, last)
		default:
			panic("a recording cannot be " + w.name)
		}
		c.Recordings.Put(r)
	}
	return c
}

// alter changes a recording of a catalog that a test is still setting up.
func alter(c *catalog.Catalog, id catalog.RecordingID, change func(*catalog.Recording)) {
	own := *c.Recordings.Get(id)
	change(&own)
	c.Recordings.Put(&own)
}

// holdingOf is a copy that is "held" up to a position, has "mib" MiB, and has "damage" at positions.
func holdingOf(w word, id catalog.RecordingID) api.Holding {
	return api.Holding{
		Recording: id,
		Held:      w.position("held", 100),
		Commit:    w.position("commit", 0),
		Bytes:     w.number("mib", 0) << 20,
		Suspect:   w.is("suspect") || w.is("unsure"),
		Unsure:    w.is("unsure"),
		Damage:    w.positions("damage"),
		Current:   !w.is("behind"),
	}
}

const holdingTraits = "held commit mib suspect unsure damage behind"

// reportsOf reads the reports of members that are current, except as their traits say. The traits of
// holdingOf are about recording 1, or the one named by "in". A member is "adrift" if it follows nobody,
// and "entry" is how far it is in the catalog.
func reportsOf(list string) Reports {
	found := Reports{}
	for _, w := range wordsOf(list, holdingTraits+" in leads term entry adrift full stopping waited unlisted") {
		h := holdingOf(w, catalog.RecordingID(w.number("in", 1)))
		report := api.Report{
			Term:     raftstate.Term(w.number("term", thisTerm)),
			Stopping: w.is("stopping"),
			Waited:   time.Duration(w.number("waited", 0)) * time.Millisecond,
		}
		report.Index = catalog.Index(w.number("entry", newestEntry))
		report.Following = !w.is("adrift")
		report.DiskFull = w.is("full")
		report.Bytes = h.Bytes
		report.Unlisted = uint64(w.number("unlisted", 0))
		for trait := range strings.FieldsSeq(holdingTraits) {
			if w.is(trait) {
				report.Holdings = []api.Holding{h}
			}
		}
		if w.is("leads") {
			report.Epoch = catalog.Index(w.number("leads", 0))
		}
		found[w.id()] = report
	}
	return found
}

// surveyOf reads one list of holdings for each recording, with a bar between the lists.
func surveyOf(lists string) Survey {
	answers := map[catalog.MemberID][]api.Holding{}
	for i, list := range strings.Split(lists, "|") {
		for _, w := range wordsOf(list, holdingTraits) {
			answers[w.id()] = append(answers[w.id()], holdingOf(w, catalog.RecordingID(i+1)))
		}
	}
	survey := Survey{}
	for member, holdings := range answers {
		survey.Add(member, holdings)
	}
	return survey
}

// scene is a cluster as its leader sees it.
type scene struct {
	seats, up, change string
	// recordings is one running and one stopped unless it is given.
	recordings string
	// detached says who has which detached segments of recording 1, as in "a b:has=0+20".
	detached string
	blocked  catalog.RecordingID
}

func (s scene) members() Members {
	if s.recordings == "" {
		s.recordings = "running stopped"
	}
	m := Members{
		Catalog:  catalogOf(s.recordings),
		Seats:    seatsOf(s.seats),
		Reports:  reportsOf(s.up),
		Blocked:  map[catalog.RecordingID]string{s.blocked: "in doubt"},
		Detached: DetachedFiles{},
	}
	m.Catalog.Change = changeOf(s.change)
	for _, w := range wordsOf(s.detached, "has") {
		m.Detached[w.id()] = api.Detached{1: w.positions("has")}
	}
	return m
}

// answerOf is a value in print, or else a refusal as "code@position: message".
func answerOf[T any](value T, err error) string {
	if err == nil {
		return fmt.Sprint(value)
	}
	refusal, isFault := errors.AsType[*fault.Error](err)
	switch {
	case !isFault:
		return "error: " + err.Error()
	case refusal.Position != nil:
		return fmt.Sprintf("%s@%d: %v", refusal.Code, *refusal.Position, err)
	}
	return fmt.Sprintf("%s: %v", refusal.Code, err)
}

// verdictOf is the answer to a request for a change, which is written as changeOf reads it.
func verdictOf(change *catalog.Change, err error) string {
	if change == nil {
		return answerOf("nothing to do", err)
	}
	text := strings.TrimSpace(prefixed("+", string(change.Add)) + prefixed(" -", string(change.Remove)))
	if change.Add != "" && change.Address != addressOf(change.Add) {
		text += " at " + change.Address
	}
	return answerOf(text, err)
}

// expectRow compares a row's result, in print, with want, in which "..." stands for any text.
func expectRow[T any](t *testing.T, sentence string, result T, want string) {
	t.Helper()
	got := fmt.Sprint(result)
	pattern := strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*")
	if !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
		t.Errorf("%s\n got: %s\nwant: %s", sentence, got, want)
	}
}
