package tree

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// version is a Map beside the plain map that it should equal.
type version struct {
	tree  Map[int]
	model map[Key]int
}

func (v version) check(t *testing.T, around Key) {
	t.Helper()
	var rising, falling []Key
	for key, value := range v.tree.From(around) {
		rising = append(rising, key)
		if got, found := v.tree.Get(key); !found || got != value || value != v.model[key] {
			t.Fatalf("%v is listed as %d and found as %d, want %d", key, value, got, v.model[key])
		}
	}
	for key := range v.tree.DownFrom(around) {
		falling = append(falling, key)
	}
	slices.Reverse(falling)
	want := slices.SortedFunc(maps.Keys(v.model), Key.Compare)
	if got := slices.Compact(append(falling, rising...)); !slices.Equal(got, want) || v.tree.Len() != len(want) {
		t.Fatalf("around %v there are %d keys, and Len is %d; want %d", around, len(got), v.tree.Len(), len(want))
	}
}

func (v version) differenceFrom(other version) (keys []Key) {
	both := maps.Clone(v.model)
	maps.Copy(both, other.model)
	for key := range both {
		if v.model[key] != other.model[key] {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, Key.Compare)
	return keys
}

func TestEveryVersionStaysLikeAPlainMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	anyKey := func() Key { return Key{random.Uint64N(3), random.Uint64N(1000)} }
	versions := []version{{model: map[Key]int{}}}
	for round := range 90 {
		last := versions[len(versions)-1]
		next := version{last.tree, maps.Clone(last.model)}
		shrinking := round%30 >= 15
		for range 1 << random.IntN(14) {
			if key := anyKey(); shrinking {
				next.tree = Delete(next.tree, key)
				delete(next.model, key)
			} else {
				next.model[key] = 1 + random.IntN(3)
				next.tree = Put(next.tree, key, next.model[key])
			}
		}
		versions = append(versions, next)
	}
	for i, v := range versions {
		v.check(t, anyKey())
		for _, other := range []version{versions[max(i-1, 0)], versions[random.IntN(len(versions))]} {
			got, want := slices.Collect(Difference(v.tree, other.tree)), v.differenceFrom(other)
			if !slices.Equal(got, want) {
				t.Fatalf("version %d differs in %d keys, want %d", i, len(got), len(want))
			}
		}
	}
}

func built(size int) version {
	var builder Builder[int]
	model := map[Key]int{}
	for i := range size {
		key := Key{Number: uint64(i)}
		builder.Add(key, 1)
		model[key] = 1
	}
	return version{builder.Map(), model}
}

func TestBuilder(t *testing.T) {
	for _, size := range []int{0, 1, width, width + 1, width*width + 1} {
		built(size).check(t, Key{})
		built(size).check(t, Key{Number: math.MaxUint64})
	}
}

func TestDifferenceSkipsWhatIsShared(t *testing.T) {
	before := built(50_000).tree
	after := Delete(Put(before, Key{Number: 7}, 2), Key{Number: 30_000})
	if ours, theirs := unsharedLeaves(before, after); len(ours) != 2 || len(theirs) != 2 {
		t.Errorf("%d and %d leaves are read for two changes", len(ours), len(theirs))
	}
}
