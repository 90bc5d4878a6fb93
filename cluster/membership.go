package cluster

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// maxVoters bounds a cluster. Beyond it each commit costs more and buys nothing.
const maxVoters = 7

type joinRequest struct {
	Member  catalog.MemberID `json:"member"`
	Address string           `json:"address"`
	Replace string           `json:"replace,omitempty"`
	// Seated means that the member believes it has a seat, and does not ask for a new one.
	Seated bool `json:"seated,omitempty"`
}

// named returns the member of that name. While a wiped member takes its own seat there are two, and
// the name means the newer.
func (e *epoch) named(name string) (raftstate.Server, error) {
	var names []string
	for _, s := range slices.Backward(e.raft.Servers()) {
		if s.ID.Name() == name {
			return s, nil
		}
		names = append(names, s.ID.Name())
	}
	slices.Sort(names)
	return raftstate.Server{}, fault.New(fault.NotFound, "there is no member %q; the members are %s", name, strings.Join(names, ", "))
}

func describeChange(c *catalog.Change) string {
	switch {
	case c.Add == "":
		return c.Remove.Name() + " is being removed"
	case c.Remove == "":
		return c.Add.Name() + " is joining"
	case c.Add.Name() == c.Remove.Name():
		return c.Add.Name() + " is rejoining as a new member"
	}
	return c.Add.Name() + " is replacing " + c.Remove.Name()
}

func errChanging(c *catalog.Change) error {
	return fault.New(fault.Conflict, "another membership change is under way: %s; wait for it with \"clusterctl status --wait 10m\"", describeChange(c))
}

// beginChange lets judge see the members as they are, and commits the change that it returns, if any.
func (e *epoch) beginChange(ctx context.Context, mutation catalog.Mutation, judge func(*catalog.Catalog, reports) (*catalog.Change, error)) error {
	detached := e.gatherDetached(ctx)
	found, err := e.gatherReports(ctx, e.store.Applied().Index)
	if err != nil {
		return err
	}
	e.changing.Lock()
	defer e.changing.Unlock()
	c, err := e.confirm(ctx)
	if err != nil {
		return err
	}
	if _, done, err := c.Repeated(mutation); done || err != nil {
		return err
	}
	if e.stuck(c.Change, found) {
		unchanging := *c
		unchanging.Change, c = nil, &unchanging
	}
	change, err := judge(c, found)
	if change == nil || err != nil {
		return err
	}
	// A replacement waits for the same, since its newcomer can catch up meanwhile.
	if id, sole := detached.onlyWith(change.Remove, found); sole && change.Add == "" {
		return fault.New(fault.Conflict, "%s first", adviseOnDetached(change.Remove, id))
	}
	defer e.changeBell.Ring()
	e.log.Info().Msg("membership change: " + describeChange(change))
	// The bell wakes driveMembership, which would find no change if this returned early with ctx.
	mutation.BeginChange = change
	return e.commit(e.ctx, mutation)
}

// stuck reports whether a removal has yet to begin and no longer could, because members that it
// counted on have died. The change that repairs the cluster may then take its place.
func (e *epoch) stuck(change *catalog.Change, found reports) bool {
	voters := idsOf(e.voters())
	if change == nil || change.Add != "" || !slices.Contains(voters, change.Remove) {
		return false
	}
	remaining := votersAfter(voters, "", change.Remove)
	return len(found.whichAreUp(remaining)) < rules.Majority(len(remaining))
}

func (e *epoch) join(r *http.Request, request joinRequest) (api.None, error) {
	ctx := r.Context()
	if err := cmp.Or(checkName(request.Member.Name()), checkAddress("advertise", request.Address)); err != nil {
		return api.None{}, err
	}
	if seat, seated := e.server(request.Member); seated {
		return api.None{}, e.move(ctx, seat, request.Address)
	}
	mutation := catalog.Mutation{Caller: request.Member.Name()}
	return api.None{}, e.beginChange(ctx, mutation, func(c *catalog.Catalog, found reports) (*catalog.Change, error) {
		if _, seated := e.server(request.Member); seated || c.Change != nil && c.Change.Add == request.Member {
			return nil, nil
		}
		if request.Seated {
			return nil, fault.New(fault.NotFound, "%s has no seat in cluster %s", request.Member.Name(), e.self().Cluster)
		}
		if err := checkReadsFormat(r, c); err != nil {
			return nil, err
		}
		return e.judgeJoin(c, found, request)
	})
}

// move gives a seat a new address, unless the member still answers at the old one.
func (e *epoch) move(ctx context.Context, seat raftstate.Server, to string) error {
	if seat.Address == to {
		return nil
	}
	if e.answersElsewhere(ctx, seat, to) {
		return errStillAnswers(seat)
	}
	e.changing.Lock()
	defer e.changing.Unlock()
	if now, _ := e.server(seat.ID); now != seat {
		return errEpochEnded
	}
	seat.Address = to
	defer e.end() // the epoch's voters have the old address
	return e.raft.AddLearner(ctx, seat)
}

func (e *epoch) judgeJoin(c *catalog.Catalog, found reports, request joinRequest) (*catalog.Change, error) {
	name := request.Member.Name()
	change := &catalog.Change{Add: request.Member, Address: request.Address}
	for _, s := range e.raft.Servers() {
		switch up := found.up(s.ID); {
		case up && s.ID.Name() == name:
			return nil, fault.New(fault.Conflict, "the name %s is in use by a live member at %s; choose another name, or stop that one first", name, s.Address)
		case up && s.Address == request.Address:
			return nil, fault.New(fault.Conflict, "%s is the address of the live member %s; advertise this member's own", s.Address, s.ID.Name())
		case s.Voter && s.ID.Name() == name:
			change.Remove = s.ID
		}
	}
	// A newcomer that died may be started over, under its own name or for the same seat.
	earlier := c.Change
	if earlier != nil {
		again := earlier.Add != "" && !found.up(earlier.Add) && (earlier.Add.Name() == name || earlier.Remove != "" && earlier.Remove.Name() == request.Replace)
		if seat, _ := e.server(earlier.Add); !again || seat.Voter {
			return nil, fault.New(fault.Unavailable, "it is not this member's turn yet: %s", describeChange(earlier))
		}
	}
	// A member is started with the same line ever after, and the name in it may be another's by now.
	hasSeat := change.Remove != ""
	leftover := hasSeat || slices.Contains(c.Replacements, catalog.Replacement{Newcomer: name, Replaced: request.Replace})
	old, err := e.named(request.Replace)
	switch {
	case earlier != nil && earlier.Remove != "":
		change.Remove = earlier.Remove
	case request.Replace == "" || leftover:
	case err != nil:
		return nil, err
	default:
		change.Remove = old.ID
	}
	if change.Remove == "" && len(e.voters()) >= maxVoters {
		return nil, fault.New(fault.Limit, "the cluster has %d voters, which is the limit; use --replace", maxVoters)
	}
	return change, nil
}

func (e *epoch) removeMember(r *http.Request, request api.Named) (raftstate.Server, error) {
	return e.remove(r.Context(), request, func(c *catalog.Catalog, leaving raftstate.Server) (*catalog.Change, error) {
		if c.Change != nil && c.Change.Add != leaving.ID { // removing a newcomer calls its change off
			return nil, errChanging(c.Change)
		}
		return &catalog.Change{Remove: leaving.ID}, nil
	})
}

func (e *epoch) replaceMember(r *http.Request, request api.Named) (raftstate.Server, error) {
	return e.remove(r.Context(), request, func(c *catalog.Catalog, leaving raftstate.Server) (*catalog.Change, error) {
		heir, err := e.named(request.With)
		switch {
		case err != nil:
			return nil, fault.New(fault.NotFound, "%v; start the new one with \"clusterctl serve --join ADDR --replace %s\"", err, request.Name)
		case heir.ID == leaving.ID:
			return nil, fault.New(fault.Invalid, "a member cannot replace itself; restart it with an empty data directory instead")
		case c.Change == nil:
			return &catalog.Change{Remove: leaving.ID}, nil
		case c.Change.Add != heir.ID || c.Change.Remove != "":
			return nil, errChanging(c.Change)
		}
		return &catalog.Change{Add: heir.ID, Address: heir.Address, Remove: leaving.ID}, nil
	})
}

// remove begins the change that plan makes for a member's departure, and returns that member.
func (e *epoch) remove(ctx context.Context, request api.Named, plan func(*catalog.Catalog, raftstate.Server) (*catalog.Change, error)) (raftstate.Server, error) {
	leaving, unknown := e.named(request.Name)
	err := e.beginChange(ctx, mutationFor(ctx, request.Once), func(c *catalog.Catalog, found reports) (*catalog.Change, error) {
		if unknown != nil || c.Change != nil && c.Change.Remove == leaving.ID {
			return nil, unknown
		}
		change, err := plan(c, leaving)
		if err != nil {
			return nil, err
		}
		return change, e.judgeRemoval(c, found, change)
	})
	return raftstate.Server(leaving), err
}

// judgeRemoval refuses what could never finish. A removal that only has to wait for a copy goes ahead.
func (e *epoch) judgeRemoval(c *catalog.Catalog, found reports, change *catalog.Change) error {
	leaving := change.Remove.Name()
	remaining := votersAfter(idsOf(e.voters()), change.Add, change.Remove)
	up := found.whichAreUp(remaining)
	switch {
	case len(remaining) == 0:
		return fault.New(fault.Conflict, "%s is the last voter and has the only copy; join another member first", leaving)
	case len(up) < rules.Majority(len(remaining)):
		return fault.New(fault.Conflict, "without %s only %d of %d voters would be up, which is no majority; bring the others back or replace them first",
			leaving, len(up), len(remaining))
	case found.up(change.Remove):
		return nil // the others can still copy from it, and the removal waits until they have
	}
	for _, r := range c.Recordings {
		if e.whyBlocked(r.ID) != "" || r.Stopped && !slices.ContainsFunc(up, func(id catalog.MemberID) bool { return found.holdsWhole(id, r) }) {
			return fault.New(fault.Conflict, "%s may have the only copy of recording %d; bring it back, or first give that recording up", leaving, r.ID)
		}
	}
	return nil
}

func votersAfter(voters []catalog.MemberID, add, remove catalog.MemberID) []catalog.MemberID {
	voters = slices.DeleteFunc(slices.Clone(voters), func(id catalog.MemberID) bool { return id == remove || id == add })
	if add != "" {
		voters = append(voters, add)
	}
	return voters
}
