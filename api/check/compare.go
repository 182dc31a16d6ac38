package main

import (
	"regexp"
	"slices"
	"strings"
)

// ownType matches the name of one of this module's types in a description.
var ownType = regexp.MustCompile(`\./[\w/-]+\.\w+`)

// missing returns the lines of the baseline that no longer hold for the API.
//
// Another module reaches a type only through an exported name, so the type itself may be moved or renamed.
// The comparison therefore starts at the exported names, and pairs each type that it meets in the baseline
// with the type that is in the same place today. It then compares the members of each pair.
func missing(baseline, api []string) []string {
	c := comparison{before: bySubject(baseline), after: bySubject(api), today: map[string]string{}}
	for _, line := range baseline {
		subject, _, _ := strings.Cut(line, ": ")
		if !ownType.MatchString(subject) {
			c.pair(subject, subject)
		}
	}
	for len(c.queue) > 0 {
		subject := c.queue[0]
		c.queue = c.queue[1:]
		c.compare(subject)
	}
	slices.Sort(c.lost)
	return c.lost
}

type comparison struct {
	before, after map[string][]string // the facts about each subject
	today         map[string]string   // the present name of each subject of the baseline
	queue         []string            // subjects that are paired, and not yet compared
	lost          []string
}

func bySubject(lines []string) map[string][]string {
	facts := map[string][]string{}
	for _, line := range lines {
		subject, fact, _ := strings.Cut(line, ": ")
		facts[subject] = append(facts[subject], fact)
	}
	return facts
}

// pair records the present name of a subject. It returns false if the subject has another one already:
// one type has then become two, and a value can no longer be passed from one place to the other.
func (c *comparison) pair(old, present string) bool {
	if known, ok := c.today[old]; ok {
		return known == present
	}
	c.today[old] = present
	c.queue = append(c.queue, old)
	return true
}

func (c *comparison) compare(subject string) {
	presentFacts := c.after[c.today[subject]]
	for _, fact := range c.before[subject] {
		want := withoutOwnTypes(fact)
		at := slices.IndexFunc(presentFacts, func(present string) bool { return withoutOwnTypes(present) == want })
		if at < 0 {
			c.lost = append(c.lost, subject+": "+fact)
			continue
		}
		presentTypes := ownType.FindAllString(presentFacts[at], -1)
		for i, old := range ownType.FindAllString(fact, -1) {
			consistent := c.pair(old, presentTypes[i])
			if !consistent {
				change := old + " is now both " + c.today[old] + " and " + presentTypes[i]
				c.lost = append(c.lost, subject+": "+fact+" ("+change+")")
			}
		}
	}
}

func withoutOwnTypes(fact string) string { return ownType.ReplaceAllString(fact, "?") }
