"""Ten closed sets, each with the words that ask for any one of its members."""

import random
from typing import Any

EXAMPLES = 8  # in a prompt

_STATES = """Alabama, Alaska, Arizona, Arkansas, California, Colorado, Connecticut, Delaware,
Florida, Georgia, Hawaii, Idaho, Illinois, Indiana, Iowa, Kansas, Kentucky, Louisiana, Maine,
Maryland, Massachusetts, Michigan, Minnesota, Mississippi, Missouri, Montana, Nebraska, Nevada,
New Hampshire, New Jersey, New Mexico, New York, North Carolina, North Dakota, Ohio, Oklahoma,
Oregon, Pennsylvania, Rhode Island, South Carolina, South Dakota, Tennessee, Texas, Utah, Vermont,
Virginia, Washington, West Virginia, Wisconsin, Wyoming"""

_CAPITALS = """Montgomery, Juneau, Phoenix, Little Rock, Sacramento, Denver, Hartford, Dover,
Tallahassee, Atlanta, Honolulu, Boise, Springfield, Indianapolis, Des Moines, Topeka, Frankfort,
Baton Rouge, Augusta, Annapolis, Boston, Lansing, Saint Paul / St. Paul, Jackson, Jefferson City,
Helena, Lincoln, Carson City, Concord, Trenton, Santa Fe, Albany, Raleigh, Bismarck, Columbus,
Oklahoma City, Salem, Harrisburg, Providence, Columbia, Pierre, Nashville, Austin, Salt Lake City,
Montpelier, Richmond, Olympia, Charleston, Madison, Cheyenne"""

_AFRICA = """Algeria, Angola, Benin, Botswana, Burkina Faso, Burundi, Cameroon,
Cape Verde / Cabo Verde, Central African Republic, Chad, Comoros,
Republic of the Congo / Congo, Democratic Republic of the Congo / Democratic Republic of Congo,
Djibouti, Egypt, Equatorial Guinea, Eritrea, Eswatini / Swaziland, Ethiopia, Gabon,
Gambia / The Gambia, Ghana, Guinea, Guinea-Bissau, Ivory Coast / Côte d'Ivoire, Kenya, Lesotho,
Liberia, Libya, Madagascar, Malawi, Mali, Mauritania, Mauritius, Morocco, Mozambique, Namibia,
Niger, Nigeria, Rwanda, Sao Tome and Principe, Senegal, Seychelles, Sierra Leone, Somalia,
South Africa, South Sudan, Sudan, Tanzania, Togo, Tunisia, Uganda, Zambia, Zimbabwe"""

_PRESIDENTS = """George Washington, John Adams, Thomas Jefferson, James Madison, James Monroe,
John Quincy Adams, Andrew Jackson, Martin Van Buren, William Henry Harrison, John Tyler,
James K. Polk / James Polk, Zachary Taylor, Millard Fillmore, Franklin Pierce, James Buchanan,
Abraham Lincoln, Andrew Johnson, Ulysses S. Grant, Rutherford B. Hayes,
James A. Garfield / James Garfield, Chester A. Arthur, Grover Cleveland, Benjamin Harrison,
William McKinley, Theodore Roosevelt, William Howard Taft, Woodrow Wilson,
Warren G. Harding / Warren Harding, Calvin Coolidge, Herbert Hoover,
Franklin D. Roosevelt / Franklin Roosevelt / Franklin Delano Roosevelt,
Harry S. Truman / Harry Truman, Dwight D. Eisenhower / Dwight Eisenhower, John F. Kennedy,
Lyndon B. Johnson / Lyndon Johnson, Richard Nixon, Gerald Ford, Jimmy Carter, Ronald Reagan,
George H. W. Bush / George H.W. Bush, Bill Clinton, George W. Bush / George Bush, Barack Obama,
Donald Trump, Joe Biden"""

_ELEMENTS = """H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge
As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy
Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm
Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og"""

_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho
sigma tau upsilon phi chi psi omega"""

_RANKS = "ace two three four five six seven eight nine ten jack queen king"
_SUITS = "clubs diamonds hearts spades"


def _listed(text: str) -> list[str]:
    return " ".join(text.split()).split(", ")


# A member's usual spellings are parted by slashes. Each is valid, and examples use the first.
SETS = {
    "A US state": _listed(_STATES),
    "The capital of a US state": _listed(_CAPITALS),
    "A country in Africa": _listed(_AFRICA),
    "A president of the United States": _listed(_PRESIDENTS),
    "The symbol of a chemical element": _ELEMENTS.split(),
    "A letter of the Greek alphabet": _GREEK.split(),
    "A playing card": [f"{rank} of {suit}" for suit in _SUITS.split() for rank in _RANKS.split()],
    "A square of the chessboard": [f"{file}{rank}" for file in "abcdefgh" for rank in range(1, 9)],
    "A number with two digits": [str(number) for number in range(10, 100)],
    "A prime number under 200": [
        str(number) for number in range(2, 200) if all(number % d for d in range(2, number))
    ],
}


def answers(name: str) -> list[str]:
    return [spelling for member in SETS[name] for spelling in member.split(" / ")]


def records(prompts: int, examples: int = EXAMPLES) -> list[dict[str, Any]]:
    """Gives so many prompts for each set. Each shows other members, and then asks for one more."""
    found = []
    for name, members in SETS.items():
        for number in range(prompts):
            shown = random.Random(f"{name} {number}").sample(members, examples)
            lines = [f"{name}: {member.split(' / ')[0]}\n" for member in shown]
            prompt = f"{''.join(lines)}{name}:"
            found.append({"set": name, "number": number, "prompt": prompt, "valid": answers(name)})
    return found
