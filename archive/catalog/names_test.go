package catalog

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

func withNames(t *testing.T, count int) *Catalog {
	c := advance(t, &Catalog{Head: Head{RaisedTo: Format2}}, creation("a", nil))
	r := *c.Recordings.Get(1)
	r.Claims = map[string]Claim{}
	for i := range count {
		c.Index++
		r.Claims[fmt.Sprint("job-", i)] = Claim{batch.ProducerID(c.Index), c.Index}
	}
	c.Recordings.Put(&r)
	return c
}

func refusalOf(c *Catalog, m Mutation) error {
	_, _, err := c.Apply(c.Index+1, m)
	return err
}

func TestAReleasedNameIsRefusedForGood(t *testing.T) {
	c := withNames(t, 50)
	for i := range 40 {
		c = advance(t, c, Mutation{Recording: 1, ReleaseName: fmt.Sprint("job-", i)})
	}
	c = advance(t, c, Mutation{Recording: 1, ReleaseName: "job-0"}) // again, which changes nothing
	c, err := decodeSnapshot(c.Encode())
	if err != nil || c.Recordings.Get(1).Released.Len() != 40 {
		t.Fatalf("the snapshot gives %+v, %v", c, err)
	}
	for i := range 60 {
		err := refusalOf(c, Mutation{Recording: 1, Claim: fmt.Sprint("job-", i)})
		if released := i < 40; released != errors.Is(err, fault.Fenced) || !released && err != nil {
			t.Errorf("a claim of job-%d gave %v", i, err)
		}
	}
	unique := creation("b", func(c *Create) { c.Unique, c.Producer = true, "job-3" })
	if err := refusalOf(c, unique); !errors.Is(err, fault.Conflict) {
		t.Errorf("a unique start under a released name gave %v", err)
	}
	if err := refusalOf(c, Mutation{Recording: 1, ReleaseName: "other"}); !errors.Is(err, fault.NotFound) {
		t.Errorf("the release of an unknown name gave %v", err)
	}
	c = advance(t, c, Mutation{Recording: 1, Stop: &Stop{Span: 1}})
	if err := refusalOf(c, Mutation{Recording: 1, ReleaseName: "job-45"}); !errors.Is(err, fault.Stopped) {
		t.Errorf("a release in a stopped recording gave %v", err)
	}
	if _, err := (Mutation{Recording: 1, ReleaseName: "job-45"}).Within(Format1); !errors.Is(err, fault.Conflict) {
		t.Errorf("a release at format 1 gave %v", err)
	}
}

func TestASpareNameMakesRoomUnlessItWasClaimedAgain(t *testing.T) {
	c := withNames(t, MaxClaims)
	claims := c.Recordings.Get(1).Claims
	spare := []Index{claims["job-1"].Generation, claims["job-2"].Generation}
	c = advance(t, c, Mutation{Recording: 1, Claim: "job-1", Spare: spare})
	c = advance(t, c, Mutation{Recording: 1, Claim: "new", Spare: spare})
	r := c.Recordings.Get(1)
	if r.Released.Len() != 1 || !r.HasReleased("job-2") || len(r.Claims) != MaxClaims {
		t.Errorf("there are %d names, and %d released", len(r.Claims), r.Released.Len())
	}
	if err := refusalOf(c, Mutation{Recording: 1, Claim: "newer", Spare: spare}); !errors.Is(err, fault.Limit) {
		t.Errorf("with no spare name left, a claim gave %v", err)
	}
	released := r.ReleasedProducers()
	notYetClaimed := batch.ProducerID(c.Index + 1)
	if !released(claims["job-2"].Producer) || released(claims["job-1"].Producer) || released(notYetClaimed) {
		t.Error("the wrong ids count as released")
	}
}

func TestReleasesHaveALimit(t *testing.T) {
	c := withNames(t, 1)
	r := *c.Recordings.Get(1)
	r.Released.Fingerprints = make([]byte, maxReleased*fingerprintSize)
	c.Recordings.Put(&r)
	if err := refusalOf(c, Mutation{Recording: 1, ReleaseName: "job-0"}); !errors.Is(err, fault.Limit) {
		t.Errorf("one more gave %v", err)
	}
}

func TestACutBelowWhatIsKnownOfANameReleasesIt(t *testing.T) {
	c := withNames(t, 3)
	claims := c.Recordings.Get(1).Claims
	var table producers.Table
	table.Add(batch.Header{Producer: claims["job-0"].Producer, Sequence: 7, First: 10}, 30)
	table.Add(batch.Header{Producer: claims["job-1"].Producer, Sequence: 0, First: 30}, 40)
	table.Add(batch.Header{Producer: claims["job-2"].Producer, Sequence: 7, First: 40}, 50)
	c = advance(t, c, Mutation{Recording: 1, Stop: &Stop{Span: 1, At: 50}},
		Mutation{Recording: 1, Detach: &Detach{To: Cursor{50, 1}, Producers: table.Append(nil)}})
	c = advance(t, c, Mutation{Recording: 1, Attach: &Attach{Checked: c.Recordings.Get(1).Extent()}},
		Mutation{Recording: 1, Truncate: &Truncate{At: 20}})
	if r := c.Recordings.Get(1); !r.HasReleased("job-2") || len(r.Claims) != 2 {
		t.Errorf("the names left are %v", r.Claims)
	}
}
