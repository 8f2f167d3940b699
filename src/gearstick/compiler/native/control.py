"""The functions that call kernels: in turn, or on several threads. And the one that feeds them rows.

Like a kernel, each takes the address of a list of 64-bit numbers. A *call* is two of those: a function and its list.
"""

import sys
from dataclasses import dataclass

from gearstick.compiler.native.code import Code, Register

# A team is the memory that its threads share: these numbers, each in a cache line of its own.
UNCLAIMED, UNFINISHED, TASKS, SESSION = (8 * i for i in range(4))
TEAM_SIZE = 32

# A thread that has nothing to do looks again so many times, for some tens of microseconds. After that it offers its
# core each time, which a game or another run may want, or the very thread that it waits for.
_SPINS = 1000
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


@dataclass(frozen=True)
class InTurn:
    """(count, *calls)"""

    def code(self) -> Code:
        code = Code()
        code.do("""
            %count = load i64, ptr %arguments
            %first = getelementptr i64, ptr %arguments, i64 1
            br label %test
        test:
            %i = phi i64 [0, %start], [%next, %work]
            %more = icmp slt i64 %i, %count
            br i1 %more, label %work, label %end
        work:
            %call = getelementptr [2 x ptr], ptr %first, i64 %i
            %next = add i64 %i, 1""")
        code.do(_perform("%call"))
        code.do("br label %test\nend:")
        return code


@dataclass(frozen=True)
class Together:
    """(where the team's address is, count, *calls). This thread does whichever of the calls no other has claimed."""

    is_x86: bool

    def code(self) -> Code:
        code = _team_code("%at_team = load ptr, ptr %arguments\n%team = load ptr, ptr %at_team")
        code.do("""
            %at_count = getelementptr i64, ptr %arguments, i64 1
            %count = load i64, ptr %at_count
            %calls = getelementptr i64, ptr %arguments, i64 2
            store ptr %calls, ptr %tasks
            store atomic i64 %count, ptr %unfinished monotonic, align 8
            store atomic i64 %count, ptr %unclaimed release, align 8""")
        _claim_until(
            code, self.is_x86, "%left = load atomic i64, ptr %unfinished acquire, align 8\n%over = icmp eq i64 %left, 0"
        )
        return code


@dataclass(frozen=True)
class Assist:
    """(team, session). Claims calls for as long as the team is in that session."""

    is_x86: bool

    def code(self) -> Code:
        code = _team_code("%team = load ptr, ptr %arguments")
        code.do(f"""
            %at_ours = getelementptr i64, ptr %arguments, i64 1
            %ours = load i64, ptr %at_ours
            %session = getelementptr i64, ptr %team, i64 {SESSION}""")
        _claim_until(
            code, self.is_x86, "%now = load atomic i64, ptr %session acquire, align 8\n%over = icmp ne i64 %now, %ours"
        )
        return code


@dataclass(frozen=True)
class CopyRows:
    """(count, buffer, table, index). Copies rows of `size` bytes between a buffer and the table's rows at `index`.

    Then it moves its own `index` on by `count`, ready for its next call.
    """

    size: int
    gathers: bool  # from the table into the buffer

    def code(self) -> Code:
        code = Code()
        count, buffer, table, index = (code.next_argument(kind) for kind in ("i64", "ptr", "ptr", "ptr"))
        code.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")

        def copy(pointers: list[str]) -> list[str]:
            place, number = pointers
            row = code.moved(table, code.times(code.compute(f"load i64, ptr {number}"), self.size))
            target, source = (place, row) if self.gathers else (row, place)
            code.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {self.size}, i1 false)")
            return [code.moved(place, self.size), code.moved(number, 8)]

        _, later = code.repeat(count, [Register("ptr", buffer), Register("ptr", index)], copy)
        code.do(f"store ptr {later}, ptr {code.moved('%arguments', 24)}")
        return code


def _team_code(find_team: str) -> Code:
    code = Code()
    code.do(find_team)
    for name, place in (("unclaimed", UNCLAIMED), ("unfinished", UNFINISHED), ("tasks", TASKS)):
        code.do(f"%{name} = getelementptr i64, ptr %team, i64 {place}")
    return code


def _claim_until(code: Code, is_x86: bool, test: str) -> None:
    """`test` sets %over. The list of tasks is read only after a claim, when it cannot change until that is finished."""
    code.declarations.add(f"declare i32 @{_YIELD}()")
    if is_x86:
        code.declarations.add("declare void @llvm.x86.sse2.pause()")
    code.do(f"""
        br label %afresh
    afresh:
        br label %look
    look:
        %spins = phi i64 [0, %afresh], [%more_spins, %spin], [%spins, %wait]
        %open = load atomic i64, ptr %unclaimed monotonic, align 8
        %any = icmp sgt i64 %open, 0
        br i1 %any, label %claim, label %idle
    claim:
        %task = sub i64 %open, 1
        %attempt = cmpxchg ptr %unclaimed, i64 %open, i64 %task acquire monotonic
        %won = extractvalue {{i64, i1}} %attempt, 1
        br i1 %won, label %work, label %afresh
    work:
        %list = load ptr, ptr %tasks
        %call = getelementptr [2 x ptr], ptr %list, i64 %task
        {_perform("%call")}
        atomicrmw sub ptr %unfinished, i64 1 release
        br label %afresh
    idle:
        {test}
        br i1 %over, label %end, label %choose
    choose:
        %tired = icmp eq i64 %spins, {_SPINS}
        br i1 %tired, label %wait, label %spin
    spin:
        %more_spins = add i64 %spins, 1
        {"call void @llvm.x86.sse2.pause()" if is_x86 else ""}
        br label %look
    wait:
        call i32 @{_YIELD}()
        br label %look
    end:""")


def _perform(call: str) -> str:
    return f"""
        %function = load ptr, ptr {call}
        %at_its_arguments = getelementptr ptr, ptr {call}, i64 1
        %its_arguments = load ptr, ptr %at_its_arguments
        call void %function(ptr %its_arguments)"""
