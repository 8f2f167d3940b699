"""Platform's rules one tick at a time, as the original has them."""

from dataclasses import dataclass, field

PLATFORMS = [(0, 250), (475, 750), (985, 1035)]


def clip(value, low, high):
    return min(max(value, low), high)


@dataclass
class PlatformByTicks:
    x: float = 0
    y: float = 40
    vx: float = 0
    vy: float = 0
    e: list = field(default_factory=lambda: [230, 730])
    w: list = field(default_factory=lambda: [-30, -30])
    ended: bool = False

    def grounded(self):
        return self.y == 40 and any(left - 20 <= self.x <= right for left, right in PLATFORMS)

    def step(self, choice, parameter, jump, player, enemy):
        """Take a step with these standard normals. Returns the moving enemy's heading in each of its ticks."""
        parameter, lift = clip(parameter, 0, [30, 720, 430][choice]), [0, 35, 25][choice]
        headings = []
        for z_player, z_enemy in zip(player, enemy, strict=True):
            grounded, active = self.grounded(), int(self.x > 475)
            if not grounded:
                self.vy -= 0.49
            elif choice == 0:
                self.vx += parameter
            else:
                wanted = min(parameter / (2 * lift / 9.8 + 1) - self.vx, 200 - lift)
                self.vx += clip(wanted - abs(jump[0]), -30, 30)
                self.vy += lift - abs(jump[1])
            self.vx = clip(self.vx - 0.025 * abs(z_player), 0, 70 if grounded else 100)
            self.x, self.y = clip(self.x + 0.05 * self.vx, 0, 1035), self.y + 0.05 * self.vy
            self.vx *= 0.99
            headings.append(self.move_enemy(active, z_enemy))
            self.land()
            caught = self.y < 70 and any(abs(self.x - e) < 20 for e in self.e)
            self.ended = self.y < 40 or self.x >= 1035 or caught
            if self.ended or (self.grounded() if choice else len(headings) == 20):
                return headings
        raise AssertionError("The step outlasted its noise.")

    def move_enemy(self, active, z):
        low, high = PLATFORMS[active][0], PLATFORMS[active][1] - 20
        w = self.w[active] if low < self.e[active] < high else -self.w[active]
        self.w[active] = clip(w + 0.025 * z, -30, 30)
        self.e[active] = clip(self.e[active] + 0.05 * self.w[active], low, high)
        return 1 if w > 0 else -1

    def land(self):
        for left, right in PLATFORMS:
            if self.y < 40 and left - 20 < self.x < right:
                self.vx = 0
                side = left - 20 if self.x < left else right if self.x > right - 20 else None
                if side is not None and abs(self.x - side) < 40 - self.y:
                    self.x = side
                else:
                    self.y, self.vy = 40, 0
